/* A model's sequences are advanced by a job that no request owns. It takes one step at each turn in
 * the model's queue, and exists only while there is something to do. */
#pragma once

#include "server/models/served.h"

/* Starts that job if it is needed: call it after a sequence was started, read or released. */
void generation_drive(ServedModel *served);

#pragma once

#define INFERD_VERSION "0.1.0"

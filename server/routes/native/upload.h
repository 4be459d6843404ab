/* A body that is not JSON: an image, a CSV file, or a form of those. These raise. */
#pragma once

#include "server/codec/items_json.h"
#include "server/http/route.h"

/* For Route.query. */
#define UPLOAD_QUERY                                                    \
    "model?:string version?:string outputs?:[string] encoding?:string " \
    "timeout_ms?:number session?:string adapter?:string " ITEM_OPTIONS

typedef struct {
    const Value *options; /* of the query and the form's fields, as a JSON body would have them */
    VEC(ImageItem) images;
    VEC(TextItem) texts;
    String csv;
    String background; /* another CSV file, if the route's body has that key */
} Upload;

/* NULL if the body is to be read as JSON. */
const Upload *request_upload(Request *request);
Items upload_items(const Upload *upload, const Task *task);

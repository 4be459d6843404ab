/* What Triton's protocol says of the server and its models, as JSON in the ambient arena. The keys
 * are the names of the fields in its gRPC messages too. */
#pragma once

#include "config/json/json.h"
#include "server/service/catalog.h"

json_t *v2_server_json(void);
json_t *v2_metadata_json(ServedModels all); /* of one model, by rising version */
json_t *v2_config_json(const ServedModel *served);
json_t *v2_statistics_json(ServedModels versions);
json_t *v2_index_json(IndexEntries index);

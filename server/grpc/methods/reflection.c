/* Reflection, from the descriptors that protoc-c made of this folder's files. */
#include <string.h>

#include "ir/value/dtype.h"
#include "reflection.pb-c.h"
#include "server/grpc/methods/message.h"

/* A FileDescriptorSet. */
static const unsigned char descriptor_set[] = {
#include "grpc_descriptors.inc"
};

/* The fields of descriptor.proto that are looked at. */
enum { SET_FILE = 1, NAME = 1, PACKAGE = 2, IMPORT = 3, MESSAGE = 4, ENUM = 5, SERVICE = 6 };
enum { STATUS_NOT_FOUND = 5 };

#define ASKS(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##name
#define TELLS(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##name

typedef Grpc__Reflection__V1__ServerReflectionResponse Response;
typedef VEC(String) Parts;

static Parts parts_of(String descriptor, unsigned number)
{
    Parts parts = {0};
    ProtobufField field;
    while (protobuf_next_field(&descriptor, &field) == FIELD_READ)
        if (field.number == number)
            vec_push(ambient_arena(), &parts, field.contents);
    return parts;
}

static String part_of(String descriptor, unsigned number)
{
    Parts parts = parts_of(descriptor, number);
    return parts.count > 0 ? parts.items[0] : (String){"", 0};
}

static Parts all_files(void)
{
    return parts_of((String){(const char *)descriptor_set, sizeof descriptor_set}, SET_FILE);
}

static char *full_name(String file, String definition)
{
    String package = part_of(file, PACKAGE), name = part_of(definition, NAME);
    return arena_printf(ambient_arena(), "%.*s.%.*s", (int)package.length, package.bytes,
                        (int)name.length, name.bytes);
}

/* These two give an empty one if there is none. */

static String file_named(String name)
{
    Parts files = all_files();
    for (int i = 0; i < files.count; i++)
        if (string_equal(part_of(files.items[i], NAME), name))
            return files.items[i];
    return (String){0};
}

/* A method or a nested type is found by what it is inside of. */
static String file_defining(const char *symbol)
{
    Parts files = all_files();
    for (int i = 0; i < files.count; i++) {
        for (unsigned kind = MESSAGE; kind <= SERVICE; kind++) {
            Parts definitions = parts_of(files.items[i], kind);
            for (int k = 0; k < definitions.count; k++) {
                const char *name = full_name(files.items[i], definitions.items[k]);
                size_t length = strlen(name);
                if (strncmp(symbol, name, length) == 0 &&
                    (!symbol[length] || symbol[length] == '.'))
                    return files.items[i];
            }
        }
    }
    return (String){0};
}

static void *new_message(const ProtobufCMessageDescriptor *kind)
{
    void *message = arena_uncleared(ambient_arena(), kind->sizeof_message);
    protobuf_c_message_init(kind, message);
    return message;
}

static void tell_not_found(Response *response, const char *text)
{
    response->message_response_case = TELLS(ERROR_RESPONSE);
    response->error_response = new_message(&grpc__reflection__v1__error_response__descriptor);
    response->error_response->error_code = STATUS_NOT_FOUND;
    response->error_response->error_message = (char *)text;
}

static void tell_file(Response *response, String file)
{
    if (file.length == 0) {
        tell_not_found(response, "no such file or symbol is served");
        return;
    }
    VEC(ProtobufCBinaryData) files = {0};
    vec_push(ambient_arena(), &files, (ProtobufCBinaryData){file.length, (uint8_t *)file.bytes});
    for (int i = 0; i < files.count; i++) {
        Parts imports = parts_of((String){(char *)files.items[i].data, files.items[i].len}, IMPORT);
        for (int k = 0; k < imports.count; k++) {
            file = file_named(imports.items[k]);
            vec_push(ambient_arena(), &files,
                     (ProtobufCBinaryData){file.length, (uint8_t *)file.bytes});
        }
    }
    response->message_response_case = TELLS(FILE_DESCRIPTOR_RESPONSE);
    response->file_descriptor_response =
        new_message(&grpc__reflection__v1__file_descriptor_response__descriptor);
    response->file_descriptor_response->n_file_descriptor_proto = (size_t)files.count;
    response->file_descriptor_response->file_descriptor_proto = files.items;
}

static void tell_services(Response *response)
{
    VEC(Grpc__Reflection__V1__ServiceResponse *) all = {0};
    Parts files = all_files();
    for (int i = 0; i < files.count; i++) {
        Parts services = parts_of(files.items[i], SERVICE);
        for (int k = 0; k < services.count; k++) {
            vec_push(ambient_arena(), &all,
                     new_message(&grpc__reflection__v1__service_response__descriptor));
            all.items[all.count - 1]->name = full_name(files.items[i], services.items[k]);
        }
    }
    response->message_response_case = TELLS(LIST_SERVICES_RESPONSE);
    response->list_services_response =
        new_message(&grpc__reflection__v1__list_service_response__descriptor);
    response->list_services_response->n_service = (size_t)all.count;
    response->list_services_response->service = all.items;
}

static void tell_no_extensions(Response *response, char *type)
{
    if (file_defining(type).length == 0) {
        tell_not_found(response, "no such type is served");
        return;
    }
    response->message_response_case = TELLS(ALL_EXTENSION_NUMBERS_RESPONSE);
    response->all_extension_numbers_response =
        new_message(&grpc__reflection__v1__extension_number_response__descriptor);
    response->all_extension_numbers_response->base_type_name = type;
}

static void reflect(Message *message)
{
    Grpc__Reflection__V1__ServerReflectionRequest *request =
        message_request(message, &grpc__reflection__v1__server_reflection_request__descriptor);
    Response response = GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__INIT;
    response.valid_host = request->host;
    response.original_request = request;
    switch (request->message_request_case) {
    case ASKS(FILE_BY_FILENAME):
        tell_file(&response, file_named((String){request->file_by_filename,
                                                 strlen(request->file_by_filename)}));
        break;
    case ASKS(FILE_CONTAINING_SYMBOL):
        tell_file(&response, file_defining(request->file_containing_symbol));
        break;
    case ASKS(FILE_CONTAINING_EXTENSION):
        tell_not_found(&response, "no message here has extensions");
        break;
    case ASKS(ALL_EXTENSION_NUMBERS_OF_TYPE):
        tell_no_extensions(&response, request->all_extension_numbers_of_type);
        break;
    case ASKS(LIST_SERVICES):
        tell_services(&response);
        break;
    default:
        raise_error(ERR_INVALID, "the reflection request asks for nothing");
    }
    message_reply(message, &response.base);
}

static const Method methods[] = {
    {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", reflect, .streams = true},
    {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", reflect, .streams = true},
};

METHOD_GROUP(methods)

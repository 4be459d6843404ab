/* TEI's POST /tokenize and POST /decode. */
#include "server/service/tokens.h"

#include "server/routes/tei/tei.h"
#include "task/texts.h"

typedef struct {
    Request *request;
    Tokenizing call;
} Asked;

static Asked *open_call(Request *request, const Value *body)
{
    Asked *asked = ARENA_NEW(json_arena(), Asked, 1);
    *asked = (Asked){
        request,
        {texts_open(&request->job, tei_model_name(request, body), NULL, USE_ANY)->inference}};
    return asked;
}

typedef struct {
    const Tokenizer *tokenizer;
    String text;
    const Token *tokens;
} Encoded;

static json_t *token_to_json(const void *context, int index)
{
    const Encoded *encoded = context;
    const Token *token = &encoded->tokens[index];
    bool special = token->is_inserted;
    String text = special ? tokenizer_piece(encoded->tokenizer, token->id)
                          : (String){encoded->text.bytes + token->start, token->end - token->start};
    return json_pack("{si so sb so so}", "id", token->id, "text",
                     json_text_n(text.bytes ? text.bytes : "", text.length), "special", special,
                     "start", special ? json_null() : json_integer(token->start), "stop",
                     special ? json_null() : json_integer(token->end));
}

static void reply_tokens(void *context)
{
    const Asked *asked = context;
    const Tokenizing *call = &asked->call;
    json_t *list = json_array();
    for (int i = 0; i < call->count; i++) {
        Encoded encoded = {task_tokenizer(call->inference->served->task), call->texts[i],
                           call->tokens[i].items};
        json_add(list, long_list_to_json(call->tokens[i].count, token_to_json, &encoded));
    }
    reply_json(asked->request, list);
}

static void post_tokenize(Request *request)
{
    const Value *body = request_json(request);
    Asked *asked = open_call(request, body);
    Tokenizing *call = &asked->call;
    Values inputs = field_items(body, "inputs");
    call->count = inputs.count;
    call->texts = ARENA_NEW(json_arena(), String, inputs.count);
    for (int i = 0; i < inputs.count; i++)
        call->texts[i] = value_bytes(&inputs.items[i], "inputs");
    call->prompt_name = field_string(body, "prompt_name", NULL);
    call->keeps_special = field_bool(body, "add_special_tokens", true);
    tokens_submit(call, reply_tokens, asked);
}

static void reply_texts(void *context)
{
    const Asked *asked = context;
    json_t *list = json_array();
    for (int i = 0; i < asked->call.count; i++) {
        String text = asked->call.texts[i];
        json_add(list, json_text_n(text.length ? text.bytes : "", text.length));
    }
    reply_json(asked->request, list);
}

static void post_decode(Request *request)
{
    const Value *body = request_json(request);
    Asked *asked = open_call(request, body);
    asked->call.ids = ids_from_json(body, "ids", &asked->call.count);
    asked->call.keeps_special = !field_bool(body, "skip_special_tokens", true);
    tokens_submit(&asked->call, reply_texts, asked);
}

static const Route routes[] = {
    TEI_POST("/tokenize", post_tokenize,
             "inputs:any add_special_tokens?:boolean prompt_name?:string",
             .reply = "[][]id:integer text:string special:boolean start:any stop:any",
             .summary = "The tokens of each text, with their offsets in bytes"),
    TEI_POST("/decode", post_decode, "ids:[any] skip_special_tokens?:boolean", .reply = "[string]",
             .summary = "The text of each list of token ids"),
};

TEI_GROUP(routes)

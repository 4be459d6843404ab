/* The table of settings, for the code that reads and prints them. */
#pragma once

#include "config/settings/settings.h"

typedef enum {
    SETTING_SWITCH,
    SETTING_COUNT,
    SETTING_SIZE, /* bytes, with an optional unit */
    SETTING_SECONDS,
    SETTING_NUMBER,
    SETTING_TEXT,
    SETTING_LIST,  /* split at commas, and repeatable */
    SETTING_TEXTS, /* repeatable, and never split by a flag */
} SettingKind;

typedef struct {
    const char *name;
    size_t offset;
    SettingKind kind;
    unsigned commands;
    const char *placeholder; /* for its value in --help */
    const char *fallback;    /* the default, as a user would write it */
    const char *help;
    const char *choices; /* "a, b", if only those are allowed */
    double min, max;     /* of a number; a max of 0 is none */
    bool flag_only;
    const char *section; /* on the first setting of each */
} Setting;

extern const Setting setting_table[];
extern const size_t setting_count;

typedef struct {
    char text[64];
} VariableName;

/* "INFERD_OPT_LEVEL" */
VariableName setting_variable(const Setting *setting);

/* `name` may have underscores for dashes. NULL if there is none. */
const Setting *setting_named(const char *name);

/* From the weakest up. FROM_COMMAND is one command's own default. */
typedef enum { FROM_DEFAULT, FROM_COMMAND, FROM_FILE, FROM_VARIABLE, FROM_FLAG } Origin;

/* After settings_load, sets one unless a stronger origin has. An error starts with `where`. */
void setting_assign(Arena *arena, const char *name, const char *text, Origin origin,
                    const char *where);
bool setting_parse_switch(const char *text, const char *where);

/* The start of a line of --help, up to where the meaning goes. */
void settings_print_flag(FILE *out, const char *name, const char *placeholder);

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

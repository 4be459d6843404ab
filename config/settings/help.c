/* The table of settings as --help and as docs/configuration.md. */
#include <string.h>

#include "config/settings/table.h"

enum { HELP_COLUMN = 32 };

static void print_meaning(FILE *out, const Setting *setting)
{
    fputs(setting->help, out);
    if (setting->choices)
        fprintf(out, ": %s", setting->choices);
}

void settings_print_flag(FILE *out, const char *name, const char *placeholder)
{
    int width = fprintf(out, "  --%s %s", name, placeholder ? placeholder : "");
    fprintf(out, "%*s", MAX(HELP_COLUMN - width, 1), "");
}

void settings_print_help(FILE *out, CommandSet command)
{
    const char *section = NULL;
    for (const Setting *s = setting_table; s < setting_table + setting_count; s++) {
        section = s->section ? s->section : section;
        if (!(s->commands & command))
            continue;
        if (section)
            fprintf(out, "\n%s:\n", section);
        section = NULL;
        settings_print_flag(out, s->name, s->placeholder);
        print_meaning(out, s);
        fprintf(out, s->fallback ? " (default %s)\n" : "\n", s->fallback);
    }
}

static const char introduction[] =
    "# Configuration\n"
    "\n"
    "<!-- Generated: build/inferd serve --help-markdown > docs/configuration.md -->\n"
    "\n"
    "A setting of `inferd serve` can be given in three ways. The first one present wins.\n"
    "\n"
    "| way | example |\n"
    "|---|---|\n"
    "| flag | `--max-body 64MiB`, `--disable graph,ui`, `--keep-going` |\n"
    "| variable | `INFERD_MAX_BODY=64MiB`, `INFERD_DISABLE=graph,ui`, `INFERD_KEEP_GOING=1` |\n"
    "| key of the `--config` file | `{\"max-body\": \"64MiB\", \"disable\": [\"graph\", \"ui\"], "
    "\"keep-going\": true}` |\n"
    "\n"
    "Keys may have `_` for `-`, and an unknown key is an error. A SIZE is in bytes, or ends in\n"
    "`KiB`, `MiB` or `GiB` (`K`, `M`, `G`, `KB`, `MB` and `GB` mean the same). An empty variable\n"
    "counts as unset. Relative paths start at the working directory.\n"
    "\n"
    "[Commands](commands.md) has the options of the other commands, and [Tuning](tuning.md) has\n"
    "advice. Two variables choose the kernels of any command, and have no flag or key:\n"
    "\n"
    "| variable | meaning |\n"
    "|---|---|\n"
    "| `INFERD_ISA` | `portable`, `avx2`, `avx512` or `neon`, in place of the CPU's best |\n"
    "| `INFERD_INT8_DOT` | `0` does without the CPU's integer dot products; results are the same "
    "|\n";

void settings_print_markdown(FILE *out)
{
    fputs(introduction, out);
    for (const Setting *s = setting_table; s < setting_table + setting_count; s++) {
        if (s->flag_only)
            continue;
        if (s->section)
            fprintf(out, "\n## %s\n\n| flag | variable | default | meaning |\n|---|---|---|---|\n",
                    s->section);
        fprintf(out, "| `--%s%s%s` | `%s` | %s | ", s->name, s->placeholder ? " " : "",
                s->placeholder ? s->placeholder : "", setting_variable(s).text,
                s->fallback ? s->fallback : "");
        print_meaning(out, s);
        fputs(" |\n", out);
    }
}

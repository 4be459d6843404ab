# Regular expressions and Unicode case for the string operators, free of any system locale.
ENGINE_LIBS += -lpcre2-8 -lutf8proc

"""Published tokenizers against Hugging Face's library."""

import string

import pytest
from tokenizers import Tokenizer

from models import unicode_sweep
from models.tokenizer_files import REPOSITORIES, tokenizer_file
from support.tokenizing import (
    BLOCKS,
    Ours,
    check_decoding,
    check_encoding,
    check_options,
    random_texts,
)


@pytest.mark.parametrize("family", REPOSITORIES)
def test_family(family):
    file = tokenizer_file(family)
    library = Tokenizer.from_file(str(file))
    added = [token.content for token in library.get_added_tokens_decoder().values()]
    texts = random_texts(13, 10_000, added[:10] + added[-10:], BLOCKS)
    with Ours() as ours:
        assert ours.load(file.parent)[0] == library.get_vocab_size()
        check_encoding(ours, library, texts)
        check_options(ours, library, texts[:500])
        check_decoding(ours, library, texts[:2000])
        # Unigram's paths through these tie, but for the last bit of a score.
        repeats = [c * count for c in string.printable for count in range(2, 24)]
        check_encoding(ours, library, repeats)


@pytest.mark.parametrize("probe", unicode_sweep.PROBES)
def test_only_the_listed_code_points_differ(probe):
    assert unicode_sweep.sweep(probe) == unicode_sweep.listed()[probe]

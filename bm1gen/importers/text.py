"""Conversion of scikit-learn's text vectorizers to `Text` settings."""

from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer

from bm1gen.errors import InputError, add_error_context
from bm1gen.importers.pipeline import require_fitted
from bm1gen.model.text import Text

_CALLABLE_PARAMETERS = ("analyzer", "tokenizer", "preprocessor", "strip_accents")


def split_text(steps: list[Any], X: object) -> tuple[Text | None, tuple[str, ...], list[Any]]:
    """Return the settings and vocabulary of a leading vectorizer in `steps`, if any, and the remaining steps."""
    if not steps or type(steps[0]) not in (CountVectorizer, TfidfVectorizer):
        return None, (), steps
    vectorizer, *rest = steps
    require_fitted(vectorizer)
    with add_error_context(type(vectorizer).__name__):
        keys = _get_count_settings(vectorizer)
    tfidf = vectorizer if type(vectorizer) is TfidfVectorizer else None
    if tfidf is None and rest and type(rest[0]) is TfidfTransformer:
        tfidf, *rest = rest
        require_fitted(tfidf)
    if tfidf is not None:
        idf = tuple(np.asarray(tfidf.idf_, dtype=np.float64).tolist()) if tfidf.use_idf else ()
        keys |= {"sublinear_tf": bool(tfidf.sublinear_tf), "norm": tfidf.norm, "idf": idf}
    name = getattr(X, "name", None)
    words = tuple(vectorizer.get_feature_names_out().tolist())
    return Text(name if isinstance(name, str) else "text", **keys), words, rest


def _get_count_settings(vectorizer: Any) -> dict[str, Any]:
    for key in _CALLABLE_PARAMETERS:
        if callable(function := getattr(vectorizer, key)):
            raise InputError(
                f"its {key} is the function {getattr(function, '__name__', function)!r}, and a design stores no code; "
                "use a token_pattern, or pass the steps after it and vectorize the texts yourself"
            )
    if vectorizer.input != "content":
        raise InputError(f'it has input={vectorizer.input!r}; fit it on the texts themselves, with input="content"')
    keys = {key: getattr(vectorizer, key) for key in ("analyzer", "strip_accents")}
    keys["lowercase"] = bool(vectorizer.lowercase)
    keys["binary"] = bool(vectorizer.binary) or np.dtype(vectorizer.dtype) == bool
    if vectorizer.analyzer == "word":
        keys |= {"token_pattern": vectorizer.token_pattern, "stop_words": sorted(vectorizer.get_stop_words() or ())}
    return keys | {"ngram_range": tuple(map(int, vectorizer.ngram_range))}

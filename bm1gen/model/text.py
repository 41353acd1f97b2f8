"""Host-side text vectorization. The settings are data, so no code is ever stored."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from bm1gen.errors import InputError, format_list
from bm1gen.limits import check_limit
from bm1gen.structs import FrozenStruct


class Text(FrozenStruct, frozen=True, eq=True, cache_hash=True):
    """The model's inputs are words, which are counted in the text of `column`.

    The other keys mean what they do in scikit-learn's TfidfVectorizer. `idf` has a weight for each word, or none.
    """

    column: str = "text"
    analyzer: Literal["word", "char", "char_wb"] = "word"
    token_pattern: str = r"(?u)\b\w\w+\b"
    lowercase: bool = True
    strip_accents: Literal["ascii", "unicode"] | None = None
    stop_words: tuple[str, ...] = ()
    ngram_range: tuple[int, int] = (1, 1)
    binary: bool = False
    sublinear_tf: bool = False
    norm: Literal["l1", "l2"] | None = None
    idf: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        try:
            if re.compile(self.token_pattern).groups > 1:
                raise InputError("token_pattern may have one capturing group at most")
        except (re.error, OverflowError, RecursionError) as error:
            raise InputError(f"token_pattern is not a valid regular expression: {error}") from None
        if not 1 <= self.ngram_range[0] <= self.ngram_range[1]:
            raise InputError(f"ngram_range must be [min, max] with 1 <= min <= max, not {list(self.ngram_range)}")
        check_limit("words or characters in an n-gram", self.ngram_range[1])
        if not all(0 <= weight < np.inf for weight in self.idf):
            raise InputError("idf must be finite, and not negative")
        for field in ("stop_words", "ngram_range", "idf"):
            self._set_field(field, tuple(getattr(self, field)))

    @property
    def gives_counts(self) -> bool:
        """Whether every reading is an integer."""
        return not (self.idf or self.norm or self.sublinear_tf)

    def vectorize(self, X: Any, words: tuple[str, ...]) -> Any:
        """Return a sparse matrix with a column for each of `words`. A numeric matrix `X` is returned unchanged."""
        if hasattr(X, "tocsr") or (isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"):
            return X
        from sklearn.preprocessing import normalize

        counts = _get_vectorizer(self, words).transform(self._extract_texts(X))
        if self.sublinear_tf:
            counts.data = np.log(counts.data) + 1
        if self.idf:
            counts.data *= np.array(self.idf)[counts.indices]
        return normalize(counts, self.norm, copy=False) if self.norm and counts.shape[0] else counts

    def _extract_texts(self, X: Any) -> Sequence[str]:
        if isinstance(X, Mapping) or hasattr(X, "columns"):
            names = list(X)
            if self.column not in names and len(names) != 1:
                available = format_list(names)
                raise InputError(f"the readings have no column {self.column!r} of texts; they have {available}")
            X = X[self.column if self.column in names else names[0]]
        texts = np.asarray(X, dtype=object)
        if texts.shape[1:] not in ((), (1,)):
            raise InputError(f"expected a list of texts, not an array of shape {texts.shape}")
        for row, text in enumerate(texts.flat):
            if not isinstance(text, str):
                raise InputError(f'row {row + 1} holds {text!r}, which is not text; write "" for an empty one')
        return texts.ravel().tolist()


@lru_cache(maxsize=4)
def _get_vectorizer(text: Text, words: tuple[str, ...]) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    keys = ["analyzer", "lowercase", "strip_accents", "ngram_range", "binary"]
    settings: dict[str, Any] = {key: getattr(text, key) for key in keys} | {"dtype": np.float64}
    if text.analyzer == "word":
        settings |= {"token_pattern": text.token_pattern, "stop_words": list(text.stop_words) or None}
    return CountVectorizer(vocabulary=words, **settings)

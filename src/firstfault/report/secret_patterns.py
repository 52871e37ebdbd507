"""Find passwords, API keys and access tokens in text.

Every pattern is bounded or starts only at a word's beginning, so the time taken is linear in the text's length.
Secret scanners for source code do not fit here: they want a token's exact length, and a verdict's lines are often cut.
"""

import re
from collections.abc import Iterator
from enum import IntEnum

Span = tuple[int, int]

LINE_BREAK = "\x1e"  # joins the lines of an excerpt; like a newline, it matches \s

# Tokens that say what they are. Eight characters of one are enough, since its end may have been cut off.
_PREFIXES = r"""
    hf_ | api_org_ | wandb_v1_ | nvapi- | sk- | gsk_ | xai- | r8_ | pplx- | lsv2_[ps][tk]_ | dapi  # machine learning
  | gh[pousr]_ | github_pat_ | gl(?:pat|dt|rt|cbt|ptt|oas)- | pypi-Ag | npm_ | dckr_pat_ | AKCp    # code and packages
  | AIza | ya29\. | GOCSPX- | LTAI | dop_v1_ | hv[sb]\. | tskey- | AGE-SECRET-KEY-                 # clouds and vaults
  | xox[a-z]- | xapp- | [rs]k_(?:live|test)_ | whsec_ | SG\.                                       # services
"""
_PREFIXED = re.compile(rf"(?:(?<![\w-])|(?<=\\[nt])|(?<=%[0-9A-F]{{2}}))(?:{_PREFIXES})(\w[\w.-]{{6,}}\w)", re.VERBOSE)

# Forms whose first group is a secret, whatever it looks like.
_FORMS = [
    re.compile(form, re.VERBOSE)
    for form in (
        r"\b((?:AKIA|ASIA)[0-9A-Z]{8,16})\b",  # an AWS key's ID
        r"(?<![\w-])(eyJ[\w-]{12,}(?:\.[\w-]+){0,4})",  # a JSON web token, or other JSON in base64
        r"(?<!\d)\d{8,10}:(AA[\w-]{8,})",  # a Telegram bot's token
        r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]+)",
        r"-----BEGIN[A-Z0-9\ ]{0,30}PRIVATE\ KEY[A-Z\ ]{0,9}-----((?s:.+?))(?=-----END|\Z)",
        r"""://[^\s/:@'"]{0,256}:(?!\d+[/,?])([^\s'"]{1,256})@(?!sha256:)""",  # a URL's password
        r"""://[^\s/:@'"\[]{0,256}:(?!\d{1,5}\W{0,4}(?:$|[/\x1e])|[{$])([^\s/@'"]{1,256})(?=$|\x1e)""",  # and cut off
        r"https?://([\w-]{20,256})(?::|:x-oauth-basic)?@",  # a token in place of the user's name
        r"https?://((?=[\w-]{0,40}[A-Z])[\w-]{12,256})(?:\.\.\.)?(?=$|\x1e)",  # and cut off
        r"""\b[Bb]earer(?:\ |%20)((?![a-z]{1,14}\b)[\w.~+/=-]+)""",
        r"""\b(?i:(?:set-)?cookie)\\?['"]?:\ ?\\?['"]?[\w.-]{1,64}=([^'"\n\x1e]+)""",
        r"""(?<![\w-])(?:-u|--user|--proxy-user)['",\ =]{1,4}[\w.@$-]{1,64}:(?!\d+\b|\$)([^\s'"]+)""",
        r"""\b(?:(?:docker|podman|registry)\W{1,4}login\b[^\n\x1e]{0,200}?|sshpass\W{1,4})(?<!\w)-p['",\ ]{0,4}
            (?!assword)([^\s'"]+)""",
        r"""\b(?:mysql(?:dump)?\b[^\n\x1e]{0,200}?[\ '"]-p|redis-cli\b[^\n\x1e]{0,200}?[\ '"]-a['",\ ]{1,4})
            (?!ort)([^\s'"]+)""",
        r"""\bwandb\W{1,4}login\b[^\n\x1e]{0,100}?\b([0-9a-f]{8,})""",
        r"""\b(?:auth=|BasicAuth)\(['"][^'"]{0,64}['"],\ ?['"]([^'"]+)""",
    )
]

# A name, and what may stand between it and its value.
_NAMED = re.compile(
    r"""(?<![\w.-]) (?P<name> (?i:(?:api|access|secret|private)\ (?=key))? [\w.-]{1,100} )
        (?: (?P<pair> \\*['"],\s*\\*['"]value\\*['"]:\s* | \\*['"],\s*(?=\\*['"]) )
          | (?:\\*['"]\]?|:\ str)? (?P<sign> [\ \t]*(?::=|=>|=(?!=)|:(?!:)|%3D)[\ \t]* )
          | (?P<tag> >(?=[^<\s]) )
          | (?P<space> \s+ ) )""",
    re.VERBOSE,
)
_VALUE = re.compile(
    r"""(?: [bfru]? (?P<quote>\\{0,3}['"]) )?
        (?P<scheme> (?i:basic|bearer|token|api-?key|digest|negotiate)\  )?
        (?P<value> (?(quote) (?:(?!(?P=quote))(?:\\.|[^\n\x1e]))+
                           | (?:(?![&;,][\w-]{1,64}=|</|\\{1,3}['"])[^\s'"])+ ) )""",
    re.VERBOSE,
)
_JUDGED = 256  # characters of a value that decide whether it is a secret
_PUNCTUATION = ",;.)]}`"


class Suspicion(IntEnum):
    """How likely a name is to hold a secret."""

    NONE = 0
    WEAK = 1  # only if the value looks random
    TOKEN = 2  # unless the value is short or a number, as a language model's tokens are
    STRONG = 3


_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_STRONG = (
    r"passw(?:or)?d|pass_?phrase|secret|(?<![a-z])(?:pwd|credentials?|authorization)|(?:db|sql|smtp|ssh|user)_?pass"
    r"|(?:api|access|account|app|auth|client|encryption|license|master|private|secret|signing|subscription)_?key"
)
_NAMES = [
    (re.compile(pattern), suspicion)
    for pattern, suspicion in (
        (
            r"(?:^|_)(?:[bep]os|eo[dt]|pad|unk|sep|cls|mask|special|start|end|stop|image|next|last|first|per|max|min"
            r"|num|cache|hash|sort|public|kernel)_(?:token|key|signature)$"
            r"|_(?:file|path|dir|name|url|type|len|length|size|count|ids|env|stdin|error)$|(?:^|_)(?:no|ask)_",
            Suspicion.NONE,
        ),
        (rf"(?:{_STRONG})$", Suspicion.STRONG),
        (r"token$", Suspicion.TOKEN),
        (rf"{_STRONG}|(?:^|_)(?:token|pass|pw|pat|auth|sig|signature|session_?id)(?:_|$)|_key$", Suspicion.WEAK),
    )
]
_PLACEHOLDER = re.compile(
    r"""(?i:none|null|nil|true|false|str|required|missing|invalid|incorrect|expired|not)$
      | \*+$ | <[^<>]*>$ | \[[A-Z_]*\]?$ | \$(?:[{(]|[A-Z_]+$) | \{\W | \{[\w.]*\}?$ | %s$
      | (?:~|\.\.?)?/[a-z_.]+(?:/|$)""",
    re.VERBOSE,
)
_EXPRESSION = re.compile(r"[A-Za-z_.]+[(\[]|(?:self|args|opts?|cfg|config|settings|os)\.[A-Za-z_.]+$")
_READABLE = re.compile(r"\d+|[A-Z]{1,15}|[A-Za-z][a-z]{1,14}(?:[A-Z][a-z]{1,15}){0,8}")
_PARSER_ERROR = re.compile(r"(?i:unexpected|illegal|near) token$")
_IDENTIFIER = re.compile(r"[a-z]+(?:_[a-z]+)+|[A-Z]+(?:_[A-Z]+)+|token|password|secret")


def secret_spans(text: str) -> list[Span]:
    """Return where the secrets are, in order. Spans may overlap."""
    spans = [found.span(1) for form in _FORMS for found in form.finditer(text)]
    spans += [found.span() for found in _PREFIXED.finditer(text) if looks_random(found[1])]
    return sorted([*spans, *_named_values(text)])


def looks_random(text: str) -> bool:
    """Return whether some run of eight letters and digits reads as neither a word, a number nor a CamelCase name."""
    return not all(map(_READABLE.fullmatch, re.findall(r"[A-Za-z0-9]{8,}", text)))


def suspicion_of(name: str) -> Suspicion:
    words = "_".join(_WORDS.findall(name)).lower()
    return next((suspicion for pattern, suspicion in _NAMES if pattern.search(words)), Suspicion.NONE)


def is_secret(value: str, suspicion: Suspicion) -> bool:
    """Return whether a value that stands under a name of this suspicion should be hidden."""
    if suspicion is Suspicion.NONE or not value or _PLACEHOLDER.match(value):
        return False
    if suspicion is Suspicion.TOKEN:
        return len(value) >= (10 if value.isdigit() else 6)
    return suspicion is Suspicion.STRONG or looks_random(value)


def _named_values(text: str) -> Iterator[Span]:
    """Find the values in assignments, options, argument lists, JSON, YAML, XML, headers and query strings."""
    position = 0
    while named := _NAMED.search(text, position):
        position = named.end()
        suspicion = _suspicion_at(named)
        start = _VALUE.match(text, position, position + _JUDGED) if suspicion else None
        if start and _holds_secret(named, start, suspicion):
            whole = _VALUE.match(text, position) or start
            position = whole.start("value") + len(_trimmed(whole))
            yield whole.start("value"), position


def _suspicion_at(named: re.Match[str]) -> Suspicion:
    name, before = named["name"], named.string[named.start() - 1 : named.start()]
    in_query, is_option = before in ("?", "&"), name.startswith("-")
    if name.lstrip("-").lower() == "key" and (in_query or is_option):
        return Suspicion.WEAK
    suspicion = suspicion_of(name)
    if suspicion and in_query:
        return max(suspicion, Suspicion.TOKEN)
    # In a sentence or a list, the next word is seldom the value.
    names_a_value = is_option or named["sign"] or (named["tag"] and before == "<")
    if not names_a_value or _PARSER_ERROR.search(named.string, max(0, named.start() - 12), named.end("name")):
        return min(suspicion, Suspicion.WEAK)
    return suspicion


def _holds_secret(named: re.Match[str], found: re.Match[str], suspicion: Suspicion) -> bool:
    value, name, sign = _trimmed(found), named["name"], named["sign"] or ""
    if not sign and re.match(r"--?[a-z][a-z_-]*(?:=|$)", value):  # the next option
        return False
    if not sign and not name.startswith("-") and not named["tag"] and not re.fullmatch(r"[\w+/=-]{12,}\.*", value):
        return False
    if sign and not found["quote"] and not found["scheme"]:
        in_code = " =" in sign or (sign == "=" and not name.isupper() and not name.startswith("-"))
        if in_code and (_EXPRESSION.match(value) or (_IDENTIFIER.fullmatch(value) and suspicion_of(value))):
            return False
    return is_secret(value, suspicion)


def _trimmed(found: re.Match[str]) -> str:
    return found["value"] if found["quote"] else found["value"].rstrip(_PUNCTUATION)

"""Penn Treebank tokens, as the COCO toolkit gets them from Stanford CoreNLP 3.4.1.

At each position the rule with the longest match wins, and the earlier of two equal ones. Text that
a rule only looks ahead at (the group `after`) counts towards its length.
"""

from collections.abc import Iterator
from functools import cache, lru_cache

import regex

# Rules see only this many characters, so time stays linear in the length of any text.
_WINDOW = 200

# Words that split after their third letter.
FUSED_WORDS = frozenset({"cannot", "gimme", "gonna", "gotta", "lemme", "wanna"})
_FUSED = "|".join(sorted(FUSED_WORDS))

_ALPHA = r"[\p{L}--[\U00010000-\U0010ffff]]"
_ALNUM = rf"[{_ALPHA}\d]"
_LETTER = rf"(?:[{_ALPHA}\xad\u0300-\u036f[\p{{M}}&&[\u0483-\u0ecd]]]|&[aeiou](?:acute|grave|uml);)"
_WORD = rf"{_LETTER}(?:{_LETTER}|\d)*(?:[.!?]{_LETTER}(?:{_LETTER}|\d)*)*"
_APOSTROPHE = r"(?:['\x92\u2019]|&apos;)"
_INNER_QUOTE = r"(?:['`\x91\x92\u2018\u2019\u201b]|&apos;)"
_CLITIC = rf"{_APOSTROPHE}(?i:[msd]|re|ve|ll)"
_NEGATION = rf"[nN]{_INNER_QUOTE}[tT]"
_ACRONYM = r"[A-Za-z](?:\.[A-Za-z])+"
_PART = rf"(?:[dDoOlL]{_INNER_QUOTE}{_ALNUM})?{_ALNUM}+"
_COMPOUND = rf"{_PART}(?:[-_\u058a\u2010\u2011]{_PART})*"
_HYPHENATED = rf"[A-Za-z0-9][A-Za-z0-9.,\xad]*+(?:-(?:{_ACRONYM}\.|[A-Za-z0-9\xad]+))+"
_INITIALS = r"[A-Z]+(?:(?:&amp;|[+&])[A-Z]+)+"
_SLASHED_PART = r"[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_NAME = r"[A-Za-z][A-Za-z0-9_:.-]*+"
_TAG = (
    rf"""<(?:[!?][A-Za-z-][^>\n]*+|/{_NAME} *+"""
    rf"""|{_NAME}(?: ++{_NAME}(?: *+= *+(?:'[^']*+'|"[^"]*+"))?)*+ *+/? *+)>"""
)
_URL_PATH = r"""[^\s"<>|()]+[^\s"<>|.!?(){},-]"""
_EYE = r"[-^x=~<>']"

# Abbreviations that may end a sentence. Those that are also common words need their capital.
_FINAL_ABBREVIATION = (
    r"(?i:jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|mon|tues?|wed|thu|thurs|fri"
    r"|ala|ariz|calif|colo|conn|ct|dak|fla|ga|ind|kans?|ky|md|mich|minn|mo|mont|neb|nev|okla"
    r"|penn|tenn|va|vt|wisc?|wyo|inc|cos?|corp|pp?t(?-i:[ye])s?|ltd|plc|rt|bancorp|bhd|assn|univ|intl"
    r"|sys|tel|est|ext|sq|jr|sr|bros|ed\.d|ph\.d|blvd|rd|esq|etc|al|seq|bldg)"
    r"|(?=[A-Z])(?i:az|ark|del|ill|la|mass|miss|ore|pa|tex|wash)"
)
_INNER_ABBREVIATION = (
    r"(?i:mrs?|ms|drs?|profs?|sens?|reps?|attys?|lt|col|gen|messrs|govs?|adm|rev|maj|sgt|cpl|pvt"
    r"|capt|ste?|ave|pres|lieut|hon|brig|co?mdr|pfc|spc|supts?|det|mt|ft|adj|adv|asst|assoc|ens"
    r"|insp|mlle|mme|msgr|sfc|invt|elec|natl|m(?-i:[ft])g|dept|ph|vs|alex|wm|jos|cie|cf|treas)"
)
_ABBREVIATION = regex.compile(rf"[A-Z]|{_FINAL_ABBREVIATION}|{_INNER_ABBREVIATION}")
_SENTENCE_START = (
    r"(?=[A-Z])(?i:a|about|according|additionally|after|an|as|at|but|earlier|he|her|here|however"
    r"|if|in|it|last|many|more|mr\.|ms\.|now|once|one|other|our|she|since|so|some|such|that|the"
    r"|their|then|there|these|they|this|we|what|when|while|yet|you)"
)
_SYMBOL = (
    r"[$%&*+/<=>\\^|~\x80\xa1-\xa9\xac\xae-\xb4\xb6-\xb9\xbc-\xbf\xd7\xf7\u037e\u0387\u0589\u05be"
    r"\u05c0\u05c3\u05c6\u05f3\u05f4\u0600-\u0603\u0606-\u060c\u0614\u061b\u061e\u061f\u066a\u066d"
    r"\u06d4\u0700-\u070d\u07f6-\u07f8\u0964\u0965\u0e3f\u0e4f\u1fbd\u2016\u2017\u2020-\u2023"
    r"\u2030-\u2038\u203b\u203e-\u2042\u2044\u207a-\u207f\u208a-\u208e\u20a0\u20a4\u20ac"
    r"\u2100-\u214f\u2153-\u215e\u2190-\u2bff\u3001\u3002\u3012\u30fb\uff01-\uff0f\uff1a-\uff20"
    r"\uff3b-\uff40\uff5b-\uff65\uffe0\uffe1\uffe5\uffe6]"
)

# How a match is spelled: "text" as it is, "quote" with plain quote marks, "escape" with brackets
# and signs by name, "drop" not at all.
_RULES = (
    ("text", r"(?i:c\+\+|[cf]#)"),
    ("text", rf"(?i:(?={_FUSED})...(?P<after>not|..))"),
    ("text", r"(?i:'t(?P<after>is|was))"),
    ("text", _TAG),
    ("drop", r"(?i:&(?:md|mdash|ndash|nbsp|quot);)"),
    ("escape", r"(?i:&(?:amp|lt|gt|ht|tl|ur|lr|qc|ql|qr|odq|cdq|#[0-9]+);)"),
    ("text", rf"{_WORD}(?P<after>{_CLITIC})"),
    ("text", rf"[A-Za-z\xad]*[A-MO-Za-mo-z]\xad*(?P<after>{_NEGATION})"),
    ("text", _WORD),
    # Words that keep an apostrophe.
    ("text", rf"(?i:{_APOSTROPHE}(?:n{_APOSTROPHE}?|em|[2-9]0s|till?|cause))"),
    ("text", rf"(?i:(?:[ldj]|dunkin|somethin|ol){_APOSTROPHE})"),
    ("text", rf"[A-HJ-XZn]{_INNER_QUOTE}{_ALPHA}{{2,}}"),
    ("text", rf"{_ALPHA}+[aeiouyAEIOUY]{_INNER_QUOTE}[aeiouA-Z]{_ALPHA}*"),
    ("text", rf"(?i:cont'd\.?|nor'easter|c'mon|e'er|s'mores|ev'ry|li'l|nat'l|o{_INNER_QUOTE}o)"),
    ("text", rf"[yY]{_APOSTROPHE}(?P<after>{_ALPHA})"),
    # Addresses and handles.
    ("text", rf"(?i:https?)://{_URL_PATH}"),
    ("text", rf"""(?i:www)\.(?:[^\s"<>|.!?(){{}},]++\.)+[A-Za-z]{{2,4}}(?:/{_URL_PATH})?"""),
    ("text", rf"""(?:[^\s"`'|!(){{}},-_$]++\.)+(?i:com|net|org|edu)(?:/{_URL_PATH})?"""),
    ("text", r"""(?:&lt;|<)?[A-Za-z0-9][^\s"<>|(){}]*@(?:[^\s"<>|(){}.]++\.)*[^\s"<>|(){}.]++>?"""),
    ("text", rf"@[A-Za-z_][A-Za-z0-9_]*|#{_LETTER}+"),
    ("quote", rf"{_CLITIC}(?P<after>[^A-Za-z])"),
    ("quote", rf"{_NEGATION}(?P<after>[^A-Za-z])"),
    # Dates, numbers and fractions.
    ("text", r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}"),
    ("text", r"[-+]?(?:\d*+(?:[.:,\xad\u066b\u066c]\d+)+|\d+)"),
    ("text", r"[\u207a\u207b\u208a\u208b]?(?:[\u2070\xb9\xb2\xb3\u2074-\u2079]+|[\u2080-\u2089]+)"),
    ("text", r"(?:\d{1,4}[- \xa0])?\d{1,4}(?:\\?/|\u2044)\d{1,4}"),
    ("escape", r"(?i:-[lr][rcs]b-|c\.d\.s|pro-|anti-|s&(?:amp;)?(?:p-500|ls))"),
    ("text", rf"(?i:cap{_APOSTROPHE}n|c{_APOSTROPHE}est)"),
    ("text", rf"{_SLASHED_PART}(?:\\?/{_SLASHED_PART}){{1,2}}"),
    ("text", r"[A-Z]*\$"),
    # What keeps its full stop.
    ("text", r"(?i:ca|figs?|prop|nos?|art|pp|op)\.(?P<after>\s?\d)"),
    ("text", rf"[A-Za-z](?P<after>\.\s+(?:{_SENTENCE_START}|{_TAG})\s)"),
    ("text", rf"(?:{_FINAL_ABBREVIATION})\.(?P<after>(?s:..))"),
    ("text", rf"(?:{_ACRONYM}|{_INNER_ABBREVIATION}|[A-Za-z])\."),
    ("text", rf"{_APOSTROPHE}[0-9][0-9](?P<after>\s)"),
    (
        "text",
        rf"{_ALNUM}++(?:\.{_ALNUM}+)*\.(?i:bat|bmp|c|class|cgi|cpp|dll|docx?|exe|gif|gz|h|html?|jar"
        r"|java|jpe?g|mov|mp3|pdf|php|pl|png|ppt|ps|py|sql|tar|txt|wav|x|xml|zip)(?P<after>[\s.,!?])",
    ),
    *(("text", rf"{word}\.(?P<after>[,;:\u3001])") for word in (_WORD, _HYPHENATED, _COMPOUND)),
    ("escape", rf"{_INITIALS}(?:\.(?P<after>[,;:\u3001]))?"),
    # Telephone numbers.
    (
        "escape",
        r"(?:\([0-9]{2,3}\)[ \xa0]?|\+{0,2}(?:[0-9]{2,4}[- \xa0])?[0-9]{2,4}[- \xa0])"
        r"[0-9]{3,4}[- \xa0]?[0-9]{3,5}",
    ),
    # Smileys.
    ("smiley", r"[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]](?P<after>[^A-Za-z0-9])"),
    ("smiley", rf"{_EYE}_{_EYE}|\({_EYE}[_.]?{_EYE}\)|\([\^x=~<>']-[\^x=~<>'`]\)"),
    ("text", _HYPHENATED),
    ("text", _COMPOUND),
    # Punctuation.
    ("drop", r"'(?P<after>[A-Za-z]\S)"),
    ("quote", _CLITIC),
    ("quote", _NEGATION),
    ("quote", r"''|&apos;|[`\x91-\x94\xab\xbb\u2018-\u201f\u2039\u203a]{1,2}"),
    ("drop", r"\.{3,5}|(?:\.[ \xa0]){2,4}\.|-{1,4}(?!-)"),
    ("text", r"-+|[?!]+|@+|#+|_+|\*+|(?:\\\*){1,3}|<<|>>"),
    ("escape", rf"[()\[\]{{}}]|{_SYMBOL}"),
)

_PLAIN = {0xAD: "", ord(" "): "\xa0"}
_PARENTHESES = {ord("("): "-lrb-", ord(")"): "-rrb-"}
_SPELLINGS = {
    "text": _PLAIN,
    "smiley": _PARENTHESES,
    "quote": {
        **dict.fromkeys((0x91, 0x2018, 0x201B, 0x2039), "`"),
        **dict.fromkeys((0x92, 0x2019, 0x203A), "'"),
        **dict.fromkeys((0x93, 0xAB, 0x201C), "``"),
        **dict.fromkeys((0x94, 0xBB, 0x201D), "''"),
    },
    "escape": {
        **_PLAIN,
        **_PARENTHESES,
        **str.maketrans({"[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}),
        **str.maketrans({"¢": "cents", "£": "#", "¤": "$", "€": "$", "₠": "$", "\x80": "$"}),
        **str.maketrans({"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}),
    },
}
_ENTITIES = {"quote": {"&apos;": "'"}, "escape": {"&amp;": "&", "&lt;": "<", "&gt;": ">"}}


@cache
def _compiled() -> tuple[regex.Pattern[str], list[tuple[str, regex.Pattern[str]]]]:
    """A shortcut for spaces and plain words, and the rules. Plain captions never need either."""
    shortcut = regex.compile(rf"\s++|(?!(?i:{_FUSED}))([A-Za-z]++),?(?=[ \n])|[,.](?= [^.]|\n)")
    return shortcut, [(kind, regex.compile(rule, regex.V1)) for kind, rule in _RULES]


@lru_cache(maxsize=1 << 16)
def may_keep_full_stop(word: str) -> bool:
    """Whether a word of letters is an initial or an abbreviation, in any case."""
    return _ABBREVIATION.fullmatch(word.capitalize()) is not None


def _spell(kind: str, text: str) -> str:
    text = text.lower().translate(_SPELLINGS[kind])
    for entity, sign in _ENTITIES.get(kind, {}).items():
        text = text.replace(entity, sign)
    return text


def treebank_tokens(line: str) -> Iterator[str]:
    """Lower-cased tokens of one line. Characters that no rule knows only separate tokens.

    Most punctuation is among them, since the toolkit goes on to remove it.
    """
    shortcut, rules = _compiled()
    # The toolkit's rules can see the start of the next caption. Its stand-in is this one's start,
    # so that a caption's tokens never depend on the order of the file.
    text = f"{line}\n{line.lstrip()[:16].partition(' ')[0]} "
    position = 0
    while position < len(line):
        if plain := shortcut.match(text, position):
            if plain[1]:
                yield plain[1].lower()
            position = plain.end()
            continue
        kind, reach, end = "drop", position, position + 1
        for name, rule in rules:
            match = rule.match(text, position, position + _WINDOW)
            if match and match.end() > reach:
                kind, reach = name, match.end()
                end = reach - len(match.groupdict().get("after") or "")
        if kind != "drop" and (token := _spell(kind, text[position:end])):
            yield token
        position = end

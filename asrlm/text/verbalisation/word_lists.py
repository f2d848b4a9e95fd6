"""The word lists for sentence splitting, language identification and English verbalisation."""

from typing import NamedTuple

from asrlm.text.vocabulary import split_words


class Currency(NamedTuple):
    """The names of a currency's unit and of its minor unit, which is a hundredth of it."""

    singular: str
    plural: str
    minor_singular: str
    minor_plural: str


def parse_word_set(text: str) -> set[str]:
    """Return the distinct words of `text`, which are separated by white space."""
    return set(text.split())


def _parse_expansions(text: str) -> dict[str, str]:
    """Parse comma-separated entries, each a written form followed by its spoken words."""
    return dict(entry.strip().split(" ", 1) for entry in text.split(","))


MONTHS = split_words(
    """January February March April May June July August September October November December"""
)

# Abbreviations before a name, with or without a full stop.
TITLES = _parse_expansions(
    """mr mister, mrs missus, ms miss, dr doctor, prof professor, st saint, mt mount,
    messrs messieurs, mme madame, mlle mademoiselle, capt captain, lt lieutenant, lieut lieutenant,
    sgt sergeant, ft fort"""
)
# Abbreviations before a name that need a full stop, because some are also ordinary words.
RANKS = _parse_expansions(
    """gen general, col colonel, rev reverend, gov governor, sen senator, maj major,
    rep representative, hon honourable, adm admiral, pres president, fr father"""
)
# Abbreviations after the name of a street, a person or a company.
NAME_SUFFIXES = _parse_expansions(
    """st street, dr drive, ave avenue, rd road, blvd boulevard, jr junior, sr senior, esq esquire,
    inc incorporated, ltd limited, co company, corp corporation, bros brothers"""
)
# Abbreviations before a number, with a full stop.
NUMBER_PREFIXES = _parse_expansions(
    """no number, nos numbers, vol volume, fig figure, p page, pp pages, ch chapter, c circa,
    ca circa, sec section, art article, op opus, eq equation, sept september"""
)
NUMBER_PREFIXES |= {month[:3].lower(): month.lower() for month in MONTHS if len(month) > 3}
# Abbreviations in any position, with a full stop.
PHRASE_ABBREVIATIONS = _parse_expansions(
    """etc et cetera, e.g for example, i.e that is, vs versus, viz namely, cf compare,
    approx approximately, dept department"""
)

# Units after a number. The first word other than "square" takes the plural.
UNITS = _parse_expansions(
    """km kilometre, cm centimetre, mm millimetre, m metre, kg kilogram, mg milligram, g gram,
    mcg microgram, µg microgram, ml millilitre, mL millilitre, lb pound, lbs pound, oz ounce,
    ft foot, mi mile, yd yard, mph mile per hour, km/h kilometre per hour, m/s metre per second,
    ms millisecond, min minute, mins minute, hr hour, hrs hour, sec second, KB kilobyte,
    kB kilobyte, MB megabyte, GB gigabyte, TB terabyte, Hz hertz, kHz kilohertz, MHz megahertz,
    GHz gigahertz, kW kilowatt, MW megawatt, dB decibel, km2 square kilometre, m2 square metre,
    km² square kilometre, m² square metre, ° degree, °C degree celsius, °F degree fahrenheit,
    % percent, ¢ cent"""
)
CURRENCIES = {
    "$": Currency("dollar", "dollars", "cent", "cents"),
    "£": Currency("pound", "pounds", "penny", "pence"),
    "€": Currency("euro", "euros", "cent", "cents"),
    "¥": Currency("yen", "yen", "sen", "sen"),
    "₹": Currency("rupee", "rupees", "paisa", "paise"),
}
# Multipliers after an amount of money, as in $5m.
SCALE_SUFFIXES = _parse_expansions(
    "k thousand, K thousand, m million, M million, bn billion, B billion"
)
SYMBOLS = _parse_expansions(
    "& and, + plus, % percent, @ at, = equals, × times, ° degrees, § section"
)

# Words after which a Roman numeral is a cardinal: World War II, Chapter V.
NUMBERED_NOUNS = parse_word_set(
    "war chapter part act scene book volume type phase class stage grade title"
)
# Names after which a Roman numeral is an ordinal: Henry VIII.
REGNAL_NAMES = parse_word_set(
    """henry edward george william charles james richard elizabeth mary louis philip john paul pius
    leo benedict frederick alexander peter napoleon nicholas catherine ferdinand francis"""
)

# A full stop after one of these never ends a sentence, in any language.
NON_FINAL_ABBREVIATIONS = {*TITLES, *RANKS, "e.g", "i.e", "vs", "viz", "cf", "approx"}
NON_FINAL_ABBREVIATIONS -= {"st", "dr", "ft", "ms"}  # These are also name suffixes or units.
NON_FINAL_ABBREVIATIONS |= parse_word_set(
    "hr sra srta dra dott sig bzw vgl z.b d.h nr ul np tzw им ул"
)
# A full stop after one of these ends a sentence only if the next word is in SENTENCE_STARTERS.
RARELY_FINAL_ABBREVIATIONS = {*NAME_SUFFIXES, "etc", "dept", "ms", "ft", "ph.d", "al", "usw", "lit"}
SENTENCE_STARTERS = parse_word_set(
    """the a an he she it they we i you his her their its this that these those there then in on at
    but and however after when if as what how why my our please"""
)

# For language identification: frequent words of English, and of other Latin-script languages.
COMMON_ENGLISH_WORDS = parse_word_set(
    """or see per the of and to that it with for you he she they this from by at not but are were
    have has had his her their its which who what when where there been would will can about out up
    my your our than then into more some one two three four five said says please cost costs paid
    took take turn set call play day days year years time people new number is was in on january
    february march june july october"""
)
COMMON_FOREIGN_WORDS = parse_word_set(
    """der die das und ist nicht ein eine einen mit von den dem im auf für sich ich sie wir zu hat
    habe sind um uhr kostet le la les des du et est une un dans que qui pour pas sur au avec il elle
    je nous ce sont ans el los las del y es una por con para se su como más tiene tengo hay di che è
    della gli sono ha ho anni da os não uma em são tem de het een van en niet zijn op dat voor ik
    heeft och att det är som på av har og er ikke til jag jeg się nie na jest że w z ze je jsou ja
    ei oli että bir ve bu için ile yang dan ini itu dengan untuk az és egy hogy și în este cu pe ang
    ng mga sa ya wa kwa nein danke bitte genau guten auch aber oui merci bonjour mais vous gracias
    hola buenos pero muy gusta obrigado obrigada muito isso grazie ciao buongiorno questo maar ook
    naar wij inte ett hvad smo nije kako ali tudi sem kot ako aj nem meg sunt sau kui ning olen oma
    kas mutta kun ovat ir tas kad yra kaip tai jien huwa hija minn li"""
)
# Common English words that also occur in other languages, and so are weaker evidence.
AMBIGUOUS_ENGLISH_WORDS = parse_word_set("per is was in on to of at for he had by will her")

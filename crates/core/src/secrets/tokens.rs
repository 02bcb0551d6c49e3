//! Secrets that are known by their shape.

use std::ops::Range;
use std::sync::LazyLock;

use bstr::ByteSlice;

use super::is_among;
use super::values::is_random;

/// Prefixes that begin nothing but tokens.
const DISTINCT_PREFIXES: &str = "sk-ant- sk-proj- sk-svcacct- sk-admin- sk-or- ghp_ gho_ ghu_ ghs_ \
    ghr_ github_pat_ glpat- glrt- gldt- glptt- glcbt- glft- glffct- glimt- glagent- gloas- glsoat- \
    GR1348941 xoxa- xoxb- xoxc- xoxd- xoxe- xoxp- xoxr- xoxs- xapp-1- sk_live_ sk_test_ rk_live_ \
    rk_test_ whsec_ GOCSPX- ya29. pypi-AgE dckr_pat_ dckr_oat_ dop_v1_ doo_v1_ dor_v1_ shpat_ shpca_ \
    shppa_ shpss_ lin_api_ tskey- wk-1. AGE-SECRET-KEY-1 LEFTOFF-SECRET-KEY-1";
/// Prefixes that names in code may have too. They must begin a word that goes on at random.
const COMMON_PREFIXES: &str = "sk- sk_ wk- hf_ api_org_ npm_ gsk_ xai- pplx- csk- nvapi- r8_ fw_ \
    tgp_v1_ tvly- fc- jina_ pcsk_ lsv2_ wandb_v1_ rpa_ e2b_ apify_api_ ABSK bedrock-api-key- AQ.Ab8 \
    1//0 hvs. hvb. hvr. ops_eyJ dp.pt. dp.st. dp.sa. dp.ct. pul- SG. re_ xkeysib- mlsn. sb_secret_ \
    sbp_ napi_ pscale_tkn_ pscale_pw_ pscale_oauth_ mdb_sa_sk_ AstraCS: AVNS_ CCDB1_ dapi essu_ \
    vcp_ vck_ vca_ vcr_ vci_ nfp_ nfc_ nfo_ nfu_ rnd_ HRKU- fm1r_ fm2_ fo1_ cfut_ cfat_ cfk_ v1.0- \
    LTAI SWMTKN- sha256~ ATATT ATCTT ATBB CCIPAT_ bkua_ AKCp cmVmd rubygems_ CLOJARS_ sqp_ squ_ sqa_ \
    sgp_ sntrys_ sntryu_ glsa_ glc_ eyJrIjoi NRAK- NRII- dt0c01. ddp_ phx_ pnu_ PMAK- ntn_ secret_ \
    figd_ lin_oauth_ pat-na1- pat-eu1- CFPAT- sl.u. rdme_ sq0atp- sq0csp- EAAA EAAC EAAM pdl_live_ \
    polar_oat_ polar_pat_ shippo_live_ duffel_live_ EZAK FLWSECK waka_ zpka_ unkey_ \
    EZTK A3- p8e- AIK_ cnvca apk_ cog_ SWMKEY- fio-u- os_v2_ persona_production_ rootly_ sm_pat_ pat. sat.";
/// Prefixes of long random words that are no secrets.
const DIGESTS: &str = "sha1 sha256 sha384 sha512 md5 h1";
/// Marks inside the tokens of Microsoft Entra, Azure, Terraform and Telegram.
const INFIXES: &[&str] = &["Q~", "JQQJ99", ".atlasv1.", ":AA"];
/// What follows one of these, in any case, is a secret.
const LABELS: &[&str] = &[
    "bearer ",
    "authorization: basic ",
    "authorization: token ",
    "x-api-key: ",
    "x-amz-signature=",
    "x-amz-security-token=",
    "x-goog-signature=",
    "&sig=",
    "?sig=",
    "access_token=",
    "aws_secret_access_key=",
    "aws_secret_access_key = ",
    "accountkey=",
    "_authtoken=",
    "hooks.slack.com/services/",
    "hooks.slack.com/workflows/",
    "hooks.slack.com/triggers/",
    "discord.com/api/webhooks/",
    "discordapp.com/api/webhooks/",
    "webhook.office.com/webhookb2/",
];
const SHORTEST_BODY: usize = 16;

/// What must follow a prefix.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Body {
    Any,
    Random,
    Aws,
    /// A Google API key, of which many are meant to be public.
    Google,
    /// A JSON Web Token: two JSON objects in base64, and a signature.
    Jwt,
}

/// Sorted, so that those with one first letter are side by side.
static PREFIXES: LazyLock<Vec<(&str, Body)>> = LazyLock::new(|| {
    let lists = [
        (DISTINCT_PREFIXES, Body::Any),
        (COMMON_PREFIXES, Body::Random),
        ("AKIA ASIA ABIA ACCA", Body::Aws),
        ("AIza", Body::Google),
        ("eyJ", Body::Jwt),
    ];
    let each = |(list, body): (&'static str, _)| list.split(' ').map(move |prefix| (prefix, body));
    let mut prefixes: Vec<_> = lists.into_iter().flat_map(each).collect();
    prefixes.sort_unstable_by_key(|(prefix, _)| *prefix);
    prefixes
});

/// Finds vendors' tokens, passwords in URLs, and what follows `Bearer` and the like.
pub fn find_tokens(text: &str) -> Vec<Range<usize>> {
    let mut found: Vec<_> = url_passwords(text).collect();
    for word in long_words(text, "_-.:~+/=") {
        let mut at = word.start;
        while at + SHORTEST_BODY < word.end {
            let end = prefixed(&text[..word.end], at).map(|(end, _)| end);
            found.extend(end.map(|end| at..end));
            at = end.unwrap_or(at + 1);
        }
    }
    for mut word in long_words(text, "_-.:~") {
        // The letter of an escape such as `\n` is no part of it.
        word.start += usize::from(text[..word.start].ends_with('\\') && !word.is_empty());
        found.extend(has_token_shape(&text[word.clone()]).then_some(word));
    }

    let lowercase = text.to_ascii_lowercase();
    for label in LABELS {
        let mut searched = 0;
        for start in lowercase.as_bytes().find_iter(label).map(|at| at + label.len()) {
            if start >= searched {
                searched = start + body(&text[start..], "_-.+/=%~").len();
                found.extend((searched - start >= SHORTEST_BODY).then_some(start..searched));
            }
        }
    }
    found
}

/// Whether the value starts as a token that its vendor means to be secret.
pub(super) fn is_vendors(value: &str) -> bool {
    prefixed(value, 0).is_some_and(|(_, body)| !matches!(body, Body::Google | Body::Jwt))
}

/// The runs of letters, digits and `punctuation` that could hold a token. Most text has few.
fn long_words(text: &str, punctuation: &str) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    text.as_bytes().split(|byte| !belongs(*byte, punctuation)).filter_map(move |word| {
        let start = at;
        at += word.len() + 1;
        (word.len() > SHORTEST_BODY).then(|| start..start + word.trim_end_with(|c| c == '.').len())
    })
}

/// The end of the token that starts here with a known prefix.
fn prefixed(text: &str, at: usize) -> Option<(usize, Body)> {
    // Only so much is judged, or a line of nothing but prefixes would take quadratic time.
    const JUDGED: usize = 64;
    const LONGEST_JWT_HEADER: usize = 8 << 10;
    let rest = &text[at..];
    let first =
        PREFIXES.partition_point(|(prefix, _)| prefix.as_bytes().first() < rest.as_bytes().first());
    let alike = PREFIXES[first..].iter().take_while(|(prefix, _)| rest.starts_with(&prefix[..1]));
    alike.copied().find_map(|(prefix, kind)| {
        let rest = rest.strip_prefix(prefix)?;
        let punctuation = if kind == Body::Random { "_-.+/=" } else { "_-." };
        let start = |length| body(&rest[..rest.floor_char_boundary(length)], punctuation);
        let runs = || start(JUDGED).split(['_', '-', '.', '/', '=']);
        let is_token = match kind {
            Body::Any => start(JUDGED).len() >= SHORTEST_BODY,
            Body::Aws => {
                let is_plain = |byte: &u8| byte.is_ascii_uppercase() || byte.is_ascii_digit();
                start(JUDGED).bytes().take_while(is_plain).count() == 16
            }
            Body::Jwt => {
                let header = &rest.as_bytes()[..rest.len().min(LONGEST_JWT_HEADER)];
                header.find(".eyJ").is_some_and(|length| start(length).len() == length)
            }
            _ if !begins_word(text, at) => false,
            Body::Random => is_random(start(JUDGED)) || runs().any(|run| run.len() >= 20),
            Body::Google => start(JUDGED).len() >= 35,
        };
        is_token.then(|| (at + prefix.len() + body(rest, punctuation).len(), kind))
    })
}

/// Tokens that no prefix in the lists gives away.
fn has_token_shape(word: &str) -> bool {
    let is_hex =
        |part: &str, length| part.len() == length && part.bytes().all(|it| it.is_ascii_hexdigit());
    let is_known = match word.splitn(4, '.').collect::<Vec<_>>()[..] {
        // Discord, Airtable, Mailchimp, Twilio and Mailgun.
        [id, time, mac] => (23..29).contains(&id.len()) && time.len() == 6 && mac.len() >= 27,
        [id, secret] => id.starts_with("pat") && is_hex(secret, 64),
        _ if word.split_once("-us").is_some_and(|(key, _)| is_hex(key, 32)) => true,
        _ => ["SK", "key-"]
            .iter()
            .any(|it| word.strip_prefix(it).is_some_and(|rest| is_hex(rest, 32))),
    };
    word.len() >= 32
        && (is_known || INFIXES.iter().any(|mark| word.contains(mark)) || has_some_prefix(word))
        && is_random(word)
}

/// Most new tokens are a few small words and then at least 32 random characters. Most ids of that
/// form are shorter, or in hex.
fn has_some_prefix(word: &str) -> bool {
    let capital = word.find(|c: char| c.is_ascii_uppercase()).unwrap_or(0);
    let Some((prefix, _)) = word[..capital].rsplit_once(['_', '-']) else { return false };
    let rest = &word[prefix.len() + 1..];
    (2..=24).contains(&prefix.len())
        && !is_among(DIGESTS, prefix)
        && rest.len() >= 32
        && rest.contains(|c: char| c.is_ascii_lowercase())
        && rest.split(['_', '-', '.']).any(is_random)
}

/// The password of `scheme://user:password@host`, or a token that stands alone before the `@`.
pub(super) fn url_passwords(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("://").filter_map(|(at, separator)| {
        let start = at + separator.len();
        let ends = |c: char| c.is_whitespace() || "/\"<>".contains(c);
        let (user, _host) = text[start..].split(ends).next()?.rsplit_once('@')?;
        let skipped = user.find(':').map(|colon| colon + 1).or((user.len() >= 32).then_some(0))?;
        Some(start + skipped..start + user.len())
    })
}

/// The letters, digits and `punctuation` that the text starts with, less a sentence's full stop.
fn body<'a>(text: &'a str, punctuation: &str) -> &'a str {
    let length = text.bytes().take_while(|byte| belongs(*byte, punctuation)).count();
    text[..length].trim_end_matches('.')
}

fn belongs(byte: u8, punctuation: &str) -> bool {
    byte.is_ascii_alphanumeric() || punctuation.as_bytes().contains(&byte)
}

/// Escapes such as `\n` and `%3D` end in a letter, yet they separate words.
fn begins_word(text: &str, at: usize) -> bool {
    match text.as_bytes()[..at] {
        [.., b'\\', _] | [.., b'%', _, _] | [] => true,
        [.., before] => !before.is_ascii_alphanumeric(),
    }
}

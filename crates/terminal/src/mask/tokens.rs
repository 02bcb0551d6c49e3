//! Secrets that are known by their shape.

use std::ops::Range;

use bstr::ByteSlice;

use super::prefix_length;

/// Prefixes that begin nothing but tokens.
const DISTINCT_PREFIXES: &[&str] = &[
    "sk-ant-",
    "sk-proj-",
    "sk-svcacct-",
    "sk-admin-",
    "sk-or-",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "glrt-",
    "gldt-",
    "xoxa-",
    "xoxb-",
    "xoxc-",
    "xoxp-",
    "xoxr-",
    "xoxs-",
    "xapp-1-",
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "rk_test_",
    "whsec_",
    "GOCSPX-",
    "ya29.",
    "pypi-AgE",
    "dckr_pat_",
    "dop_v1_",
    "shpat_",
    "lin_api_",
    "tskey-",
    "wk-1.",
    "AGE-SECRET-KEY-1",
];
/// Prefixes that ordinary names have too. They must begin a word that has a long unbroken run.
const COMMON_PREFIXES: &[&str] =
    &["sk-", "wk-", "hf_", "npm_", "gsk_", "xai-", "pplx-", "hvs.", "SG."];
const AWS_PREFIXES: &[&str] = &["AKIA", "ASIA"];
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
];
const SHORTEST_BODY: usize = 16;

pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    let mut found: Vec<_> = url_passwords(text).collect();
    let mut add = |prefix: &str, is_token: &dyn Fn(usize, &str) -> bool| {
        let words = words_after(text, prefix, "_-.");
        let tokens = words.filter(|body| is_token(body.start - prefix.len(), &text[body.clone()]));
        found.extend(tokens.map(|body| body.start - prefix.len()..body.end));
    };
    for prefix in DISTINCT_PREFIXES {
        add(prefix, &|_, body| body.len() >= SHORTEST_BODY);
    }
    for prefix in COMMON_PREFIXES {
        add(prefix, &|at, body| {
            begins_word(text, at) && body.split(['_', '-', '.']).any(|run| run.len() >= 20)
        });
    }
    for prefix in AWS_PREFIXES {
        add(prefix, &|_, body| {
            prefix_length(body, |byte| byte.is_ascii_uppercase() || byte.is_ascii_digit()) == 16
        });
    }
    // A Google API key.
    add("AIza", &|at, body| begins_word(text, at) && body.len() >= 35);
    // A JSON Web Token: two JSON objects in base64, and a signature.
    add("eyJ", &|_, body| body.contains(".eyJ"));

    let lowercase = text.to_ascii_lowercase();
    for label in LABELS {
        let values = words_after(&lowercase, label, "_-.+/=%~");
        found.extend(values.filter(|value| value.len() >= SHORTEST_BODY));
    }
    found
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

/// The letters, digits and `punctuation` after each `prefix`, less a sentence's full stop.
fn words_after(text: &str, prefix: &str, punctuation: &str) -> impl Iterator<Item = Range<usize>> {
    // Bounded, or a line of nothing but prefixes would take quadratic time.
    const LONGEST: usize = 16 << 10;
    let mut word_end = 0;
    text.as_bytes().find_iter(prefix).map(move |at| {
        let start = at + prefix.len();
        if start >= word_end {
            let belongs =
                |byte: u8| byte.is_ascii_alphanumeric() || punctuation.as_bytes().contains(&byte);
            word_end = start + prefix_length(&text[start..], belongs);
        }
        start..start + text[start..word_end.min(start + LONGEST)].trim_end_matches('.').len()
    })
}

/// Escapes such as `\n` and `%3D` end in a letter, yet they separate words.
fn begins_word(text: &str, at: usize) -> bool {
    match text.as_bytes()[..at] {
        [.., b'\\', _] | [.., b'%', _, _] | [] => true,
        [.., before] => !before.is_ascii_alphanumeric(),
    }
}

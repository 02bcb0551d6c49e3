//! Remote URLs, on their way into a snapshot and out of one.

/// The URL without a password, a token given as the user of an HTTP URL, or a query.
pub fn without_secrets(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.to_owned();
    };
    let is_ssh = scheme.contains("ssh");
    let rest = if is_ssh || scheme.ends_with("file") {
        rest
    } else {
        rest.split(['?', '#']).next().unwrap_or(rest)
    };
    // A password may hold a slash that nobody escaped, so look past the first one for its end.
    let first_part = rest.split('/').next().unwrap_or(rest);
    let has_open_password =
        first_part.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let at = first_part.rfind('@').or_else(|| rest.find('@').filter(|_| has_open_password));
    match at {
        Some(at) if is_ssh => format!(
            "{scheme}://{}{}",
            rest[..at].split(':').next().unwrap_or_default(),
            &rest[at..]
        ),
        Some(at) => format!("{scheme}://{}", &rest[at + 1..]),
        None => format!("{scheme}://{rest}"),
    }
}

/// Whether git would reach this untrusted URL by one of its own transports, with no helper
/// program and no part taken for an option.
pub fn is_safe_url(url: &str) -> bool {
    if url.is_empty() || url.starts_with('-') || url.contains(char::is_control) {
        return false;
    }
    match url.split_once("://") {
        Some((scheme, rest)) => {
            matches!(scheme, "https" | "http" | "ssh" | "git" | "file")
                && !rest.starts_with('-')
                && !rest.contains("@-")
        }
        None => {
            url.starts_with('/')
                || (url.contains(':') && !url.contains("::") && !url.contains("@-"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_removed() {
        for (url, clean) in [
            ("https://me:p@ss@example.com/a@b.git?token=1", "https://example.com/a@b.git"),
            ("https://ghp_token@example.com/a", "https://example.com/a"),
            ("https://me:a/b@example.com/a", "https://example.com/a"),
            ("https://example.com:8443/a@b", "https://example.com:8443/a@b"),
            ("ssh://git:pw@example.com/a", "ssh://git@example.com/a"),
            ("git@example.com:a.git", "git@example.com:a.git"),
        ] {
            assert_eq!(without_secrets(url), clean);
        }
    }

    #[test]
    fn only_built_in_transports_are_safe() {
        for url in ["https://example.com/a", "git@example.com:a", "/srv/a.git", "file:///srv/a"] {
            assert!(is_safe_url(url), "{url}");
        }
        for url in [
            "ext::sh -c x",
            "ext::sh -c x://",
            "fd::3",
            "evil://a",
            "--upload-pack=x",
            "ssh://-oProxyCommand=x/a",
            "../a",
            "",
        ] {
            assert!(!is_safe_url(url), "{url}");
        }
    }
}

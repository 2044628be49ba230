//! References to the environment, and keeping secrets out of what is shown.

use std::ops::Range;

use percent_encoding::percent_decode_str;

use super::{BadSetting, Values};

pub(crate) const MASK: &str = "********";

/// A key or a URL's parameter holds a secret if its name has one of these in it.
const SECRET_WORDS: [&str; 9] = [
    "password",
    "passwd",
    "secret",
    "token",
    "authorization",
    "cookie",
    "apikey",
    "credential",
    "signature",
];

const SECRET_PARAMETERS: [&str; 4] = ["code", "key", "pwd", "sig"];

/// Replacing a shorter one would garble messages, and tell more than it hid.
const MIN_SCRUBBED_BYTES: usize = 4;

/// Replaces each `${VAR}` or `${env:VAR}`.
pub(crate) fn resolve(values: &Values) -> Result<Values, BadSetting> {
    let resolved = |(key, text): (&String, &String)| {
        Ok((key.clone(), resolve_text(text).map_err(|problem| BadSetting::new(key, problem))?))
    };
    values.iter().map(resolved).collect()
}

fn resolve_text(mut text: &str) -> Result<String, String> {
    let mut resolved = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            resolved.extend([before, "${"]);
            text = rest;
            continue;
        }
        let (name, rest) =
            rest.split_once('}').ok_or("a `${` is not closed; write `$${` for the text")?;
        let name = name.strip_prefix("env:").unwrap_or(name);
        let value = std::env::var(name);
        resolved
            .extend([before, &value.map_err(|_| format!("the variable {name:.100} is not set"))?]);
        text = rest;
    }
    Ok(resolved + text)
}

pub(crate) fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    match name.split_once('.') {
        Some(("types", _)) => false,
        Some(("headers", header)) => !matches!(header, "accept" | "contenttype" | "useragent"),
        _ => SECRET_WORDS.iter().any(|word| name.contains(word)),
    }
}

/// The secret parts of a value: all of it, or a URL's password and parameters.
fn secrets_in(key: &str, text: &str) -> Vec<Range<usize>> {
    // What is not a URL can spell its password in too many ways.
    if is_secret(key)
        || (key == "url" && !text.contains("://") && is_secret(text) && text.contains('='))
    {
        return Vec::from_iter(Some(0..text.len()).filter(|_| !text.is_empty()));
    }
    let mut secrets = Vec::new();
    // A password that was not escaped can have any character in it, so this takes the last `@`.
    if let Some((scheme, at)) = text.find("://").zip(text.rfind('@'))
        && let Some(user) = text.get(scheme + 3..at)
        && let Some((colon, _)) =
            user.match_indices(':').find(|(it, _)| !user[..*it].ends_with("${env"))
    {
        secrets.push(scheme + 3 + colon + 1..at);
    }
    let mut start = secrets.last().map_or(0, |it| it.end);
    for part in text[start..].split(['?', '&', ' ']).filter(|_| key != "transform.jq") {
        if let Some((name, _)) = part
            .split_once('=')
            .filter(|(name, _)| is_secret(name) || SECRET_PARAMETERS.contains(name))
        {
            secrets.push(start + name.len() + 1..start + part.len());
        }
        start += part.len() + 1;
    }
    secrets
}

fn mask(key: &str, text: &str) -> String {
    let is_reference = |secret: &str| {
        let secret = secret.strip_prefix("Bearer ").unwrap_or(secret);
        secret.starts_with("${") && secret.find('}') == Some(secret.len() - 1)
    };
    let mut masked = text.to_owned();
    for secret in
        secrets_in(key, text).into_iter().rev().filter(|it| !is_reference(&text[it.clone()]))
    {
        masked.replace_range(secret, MASK);
    }
    masked
}

/// Hides secrets, and leaves references to them as they are.
pub(crate) fn masked(values: &Values) -> Values {
    values.iter().map(|(key, text)| (key.clone(), mask(key, text))).collect()
}

/// Puts the stored secrets back into settings that were shown [`masked`].
pub(crate) fn unmask(values: &mut Values, stored: &Values) -> Result<(), BadSetting> {
    for (key, text) in values.iter_mut() {
        if secrets_in(key, text).into_iter().any(|secret| text[secret] == *MASK) {
            let kept = stored.get(key).filter(|stored| mask(key, stored) == *text);
            let problem = "it is masked, but no such value is stored; give the secret again";
            text.clone_from(kept.ok_or_else(|| BadSetting::new(key, problem))?);
        }
    }
    Ok(())
}

/// Takes the secrets of `values` out of a message.
pub(crate) fn scrub(message: &str, values: &Values) -> String {
    let mut message = message.to_owned();
    for (key, text) in values {
        let text = resolve_text(text).unwrap_or_else(|_| text.clone());
        for secret in secrets_in(key, &text).into_iter().map(|secret| &text[secret]) {
            let token = secret.rsplit(' ').next().unwrap_or(secret);
            for form in [secret, &percent_decode_str(secret).decode_utf8_lossy(), token] {
                if form.len() >= MIN_SCRUBBED_BYTES {
                    message = message.replace(form, MASK);
                }
            }
        }
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_wherever_they_stand_and_references_are_not() {
        for (key, text, shown) in [
            ("password", "hunter2", "********"),
            ("headers.X-Api-Key", "hunter2", "********"),
            ("headers.Authorization", "Bearer ${TOKEN}", "Bearer ${TOKEN}"),
            ("password", "${A}x${B}", "********"),
            (
                "url",
                "postgres://app:p@ss/w:rd@db:5432/shop",
                "postgres://app:********@db:5432/shop",
            ),
            ("url", "postgres://${env:U}:${env:P}@db/shop", "postgres://${env:U}:${env:P}@db/shop"),
            ("url", "postgres://app@db:5432/shop", "postgres://app@db:5432/shop"),
            ("url", "https://x/?a=1&token=abc&b=2", "https://x/?a=1&token=********&b=2"),
            ("url", "host=db password = 'a b'", "********"),
            ("url", "https://x/?key=abc&keys=2", "https://x/?key=********&keys=2"),
            ("headers.X-Auth", "abc", "********"),
            ("headers.Content-Type", "text/plain", "text/plain"),
            ("types.token", "text", "text"),
        ] {
            assert_eq!(mask(key, text), shown);
        }
    }

    #[test]
    fn a_masked_url_gets_its_secret_back_only_if_it_is_otherwise_the_same() {
        let url = |text: &str| Values::from([("url".into(), text.into())]);
        let (stored, mut same) = (url("x://u:hunter2@a"), url("x://u:********@a"));
        unmask(&mut same, &stored).unwrap();
        assert_eq!(same, stored);
        assert!(unmask(&mut url("x://u:********@elsewhere"), &stored).is_err());
        assert_eq!(scrub("no hunter2 here", &stored), "no ******** here");
    }

    #[test]
    fn references_are_resolved_and_can_be_escaped() {
        let path = std::env::var("PATH").unwrap();
        assert_eq!(resolve_text("a${env:PATH}$${PATH}").unwrap(), format!("a{path}${{PATH}}"));
        assert_eq!(
            resolve_text("${NO_SUCH_VARIABLE}").unwrap_err(),
            "the variable NO_SUCH_VARIABLE is not set"
        );
    }
}

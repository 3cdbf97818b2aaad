//! Bootstrap tokens, in the form `abcdef.0123456789abcdef`.

use ring::rand::{SecureRandom, SystemRandom};

use super::{Error, Result};

/// A well-formed token. It has no `Display` or `Debug`, so that it can't be logged by accident.
#[derive(Clone)]
pub struct BootstrapToken {
    id: String,
    secret: String,
}

impl BootstrapToken {
    /// Reads a token, ignoring the white space and byte-order mark that editors add.
    pub fn parse(text: &str) -> Result<Self> {
        let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
        let part = |text: &str, length| text.len() == length && text.bytes().all(allowed);
        let text = text.trim_start_matches('\u{feff}').trim();
        // `k3s token create` puts a hash of the CA in front.
        let prefixed = text.split_once("::").filter(|_| text.starts_with("K10"));
        match prefixed.map_or(text, |(_, token)| token).split_once('.') {
            Some((id, secret)) if part(id, 6) && part(secret, 16) => Ok(Self {
                id: id.into(),
                secret: secret.into(),
            }),
            _ => Err(Error::config(
                "not a bootstrap token, which is 6 and 16 lower-case letters or digits joined by a dot",
            )),
        }
    }

    pub fn generate() -> Result<Self> {
        let id = random_text(6)?;
        let secret = random_text(16)?;
        Ok(Self { id, secret })
    }

    /// The public half: the token authenticates as `system:bootstrap:<id>`.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn secret(&self) -> &str {
        &self.secret
    }

    /// The whole token.
    pub fn expose(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }
}

fn random_text(length: usize) -> Result<String> {
    let mut text = String::new();
    while text.len() < length {
        let mut byte = [0];
        let filled = SystemRandom::new().fill(&mut byte);
        filled.map_err(|_| Error::config("the system gave no random bytes"))?;
        // Dropping the values past 35, where a remainder would fold them, keeps the choice uniform.
        text.extend(char::from_digit(u32::from(byte[0] & 63), 36));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::BootstrapToken;

    #[test]
    fn a_token_is_read_as_editors_save_it() {
        for text in [
            "abcdef.0123456789abcdef",
            "abcdef.0123456789abcdef\n",
            "K10f00d::abcdef.0123456789abcdef\n",
            "\u{feff}abcdef.0123456789abcdef\r\n",
        ] {
            assert_eq!(
                BootstrapToken::parse(text).unwrap().expose(),
                "abcdef.0123456789abcdef"
            );
        }
    }

    #[test]
    fn a_malformed_token_is_refused_without_being_shown() {
        for text in [
            "",
            "abcdef",
            "ABCDEF.0123456789abcdef",
            "abcdef.0123456789abcde",
            "abcdef.0123456789abcdef.x",
        ] {
            assert!(
                !BootstrapToken::parse(text)
                    .err()
                    .unwrap()
                    .to_string()
                    .contains("0123")
            );
        }
    }

    #[test]
    fn generated_tokens_are_well_formed_and_differ() {
        let [one, two] = [(); 2].map(|()| BootstrapToken::generate().unwrap().expose());
        assert!(BootstrapToken::parse(&one).is_ok());
        assert_ne!(one, two);
    }
}

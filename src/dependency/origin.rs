//! The part of a URI that says which server it is for.

use std::fmt;

use http::Uri;

use super::fingerprint;

/// A URI's scheme and host, without userinfo or a default port.
pub(crate) struct Origin<'a> {
    scheme: &'a str,
    host: &'a str,
    /// The authority is known to have no userinfo and no capitals.
    plain: bool,
}

impl<'a> Origin<'a> {
    #[inline]
    pub(crate) fn of(uri: &'a Uri) -> Option<Self> {
        let authority = uri.authority()?.as_str();
        let scheme = uri.scheme_str().unwrap_or("http");

        let plain = !has_userinfo_or_capitals(authority.as_bytes());
        let host = if plain {
            authority
        } else {
            authority.rsplit('@').next()?
        };
        let without_port = if scheme == "https" {
            host.strip_suffix(":443")
        } else {
            host.strip_suffix(":80")
        };
        Some(Self {
            scheme,
            host: without_port.unwrap_or(host),
            plain,
        })
    }

    /// The host without its port. `None` if the port is not a number: the text is then
    /// `user:password`, cut short by an unescaped `/`, `?` or `#`, and must not be shown.
    pub(crate) fn address(&self) -> Option<&'a str> {
        match self.host.rsplit_once(':') {
            Some((address, port)) if !port.ends_with(']') => {
                (port.is_empty() || port.parse::<u16>().is_ok()).then_some(address)
            }
            _ => Some(self.host),
        }
    }

    pub(super) fn text(&self) -> String {
        let host = self.address().map_or("invalid", |_| self.host);
        let mut text = [self.scheme, "://", host].concat();
        text.make_ascii_lowercase();
        text
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        if self.plain || !self.host.contains(char::is_uppercase) {
            fingerprint((self.scheme, self.host))
        } else {
            fingerprint((self.scheme, self.host.to_ascii_lowercase().as_str()))
        }
    }
}

/// Tests eight bytes at once: `@` and the capitals have bit 6 set and bit 5 clear. So do `[`, `]`
/// and `_`, but a false positive costs only time.
#[inline]
fn has_userinfo_or_capitals(authority: &[u8]) -> bool {
    let odd = |word: &[u8; 8]| {
        let word = u64::from_ne_bytes(*word);
        word & !(word << 1) & 0x4040_4040_4040_4040 != 0
    };
    authority.last_chunk().is_none_or(odd) || authority.as_chunks().0.iter().any(odd)
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())
    }
}

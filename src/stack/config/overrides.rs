//! The tables of overrides, keyed by dependency and by route.

use serde::de::{Deserialize, Deserializer, Error, MapAccess};

use super::inherit::Inherit;
use super::schema::Settings;
use super::value::{Value, read};
use crate::check::Checked;
use crate::dependency::Selector;
use crate::stack::pattern::Pattern;

#[derive(Clone)]
pub(super) struct Overrides<K>(pub(super) Vec<Override<K>>);

#[derive(Clone)]
pub(super) struct Override<K> {
    /// The key as it was written.
    pub(super) name: String,
    pub(super) key: K,
    pub(super) settings: Settings,
}

pub(super) trait Key: Clone + PartialEq {
    const EXPECTED: &str;

    fn parse(text: &str) -> Checked<Self>;
}

impl Key for Selector {
    const EXPECTED: &str = "a table whose keys are names, hosts or origins";

    fn parse(text: &str) -> Checked<Self> {
        Self::check(text).map(Self::new)
    }
}

impl Key for Pattern {
    const EXPECTED: &str = r#"a table whose keys are routes, such as "GET /v1/search""#;

    fn parse(text: &str) -> Checked<Self> {
        Self::parse(text)
    }
}

impl<'de, K: Key> Deserialize<'de> for Overrides<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read(deserializer)
    }
}

impl<K: Key> Value for Overrides<K> {
    const EXPECTED: &str = K::EXPECTED;

    fn from_table<'de, A: MapAccess<'de>>(mut table: A) -> Result<Self, A::Error> {
        let mut all: Vec<Override<K>> = Vec::new();
        while let Some(name) = table.next_key::<String>()? {
            let refuse = |rule| A::Error::custom(format_args!("{name:?} {rule}"));
            let key = K::parse(&name).map_err(refuse)?;
            if all.iter().any(|other| other.key == key) {
                return Err(refuse("is listed twice"));
            }
            let settings = table.next_value::<Option<Settings>>()?.unwrap_or_default();
            if settings.dependencies.is_some() {
                return Err(refuse("cannot have `dependencies` of its own"));
            }
            all.push(Override {
                name,
                key,
                settings,
            });
        }
        Ok(Self(all))
    }
}

/// Entries are inherited one by one, as the fields of any other table are.
impl<K: Key> Inherit for Overrides<K> {
    fn inherit(mut self, top: &Self) -> Self {
        for inherited in &top.0 {
            match self.0.iter_mut().find(|own| own.key == inherited.key) {
                Some(own) => own.settings = own.settings.clone().inherit(&inherited.settings),
                None => self.0.push(inherited.clone()),
            }
        }
        self
    }
}

impl Override<Selector> {
    /// The sort key: host, host and port, origin, then name. The last match wins, and not every
    /// format keeps a table's order.
    pub(super) fn narrowness(&self) -> (u8, String) {
        let name = Selector::check(&self.name).unwrap_or(&self.name);
        let rank = match name {
            _ if name.contains("://") => 2,
            _ if name.contains(':') => 1,
            _ if name.contains('.') => 0,
            _name => 3,
        };
        (rank, name.into())
    }
}

//! The table of overrides, keyed by dependency.

use serde::de::{Deserialize, Deserializer, Error, MapAccess};

use super::schema::Settings;
use super::value::{Value, read};
use crate::dependency::Selector;

/// Ordered from the widest key to the narrowest, since the last match wins and not every format
/// keeps a table's order.
#[derive(Clone)]
pub(super) struct Dependencies(pub(super) Vec<(String, Settings)>);

impl<'de> Deserialize<'de> for Dependencies {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read(deserializer)
    }
}

impl Value for Dependencies {
    const EXPECTED: &str = "a table whose keys are names, hosts or origins";

    fn from_table<'de, A: MapAccess<'de>>(mut table: A) -> Result<Self, A::Error> {
        let mut all: Vec<(String, Settings)> = Vec::new();
        let mut seen = Vec::new();
        while let Some(key) = table.next_key::<String>()? {
            let refuse = |rule| A::Error::custom(format_args!("{key:?} {rule}"));
            let name = Selector::check(&key).map_err(refuse)?;
            let selector = Selector::new(name);
            if seen.contains(&selector) {
                return Err(refuse("is listed twice"));
            }
            seen.push(selector);
            let settings = table.next_value::<Option<Settings>>()?.unwrap_or_default();
            if settings.dependencies.is_some() {
                return Err(refuse("cannot have `dependencies` of its own"));
            }
            all.push((name.into(), settings));
        }
        all.sort_by_cached_key(|(key, _)| (narrowness(key), key.clone()));
        Ok(Self(all))
    }
}

fn narrowness(key: &str) -> u8 {
    match key {
        _ if key.contains("://") => 2,
        _ if key.contains(':') => 1,
        _ if key.contains('.') => 0,
        _name => 3,
    }
}

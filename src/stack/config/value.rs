//! How any field is read, and how it is inherited.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Unexpected, Visitor};

use crate::check::Checked;

/// What a field can hold.
pub(super) trait Value: Clone {
    /// Follows the word "expected".
    const EXPECTED: &str;
    /// Whether text is trimmed, and each run of any kind of space becomes one plain space.
    const TIDIED: bool = true;

    /// Every scalar arrives as text, so `3` and `"3"` are the same. The error is the rule
    /// that was broken, or `UNREADABLE`.
    fn from_text(_: &str) -> Checked<Self> {
        Err(UNREADABLE)
    }

    fn from_table<'de, A: MapAccess<'de>>(_: A) -> Result<Self, A::Error> {
        Err(de::Error::invalid_type(Unexpected::Map, &Self::EXPECTED))
    }

    fn from_list<'de, A: SeqAccess<'de>>(_: A) -> Result<Self, A::Error> {
        Err(de::Error::invalid_type(Unexpected::Seq, &Self::EXPECTED))
    }

    /// Fills what a dependency's value leaves out from the top level's.
    fn inherit(self, _top: &Self) -> Self {
        self
    }
}

/// The text is not what `Value::EXPECTED` describes.
pub(super) const UNREADABLE: &str = "";

pub(super) struct Read<T>(pub(super) T);

impl<'de, T: Value> Deserialize<'de> for Read<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader(PhantomData)).map(Self)
    }
}

/// Reads a field, where null is the same as absent.
pub(super) fn optional<'de, D: Deserializer<'de>, T: Value>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Ok(Option::<Read<T>>::deserialize(deserializer)?.map(|read| read.0))
}

/// Reads a table into a struct.
pub(super) fn fields<'de, A: MapAccess<'de>, T: Deserialize<'de>>(table: A) -> Result<T, A::Error> {
    T::deserialize(de::value::MapAccessDeserializer::new(table))
}

struct Reader<T>(PhantomData<T>);

macro_rules! as_text {
    ($($visit:ident: $scalar:ty),*) => {$(
        fn $visit<E: de::Error>(self, value: $scalar) -> Result<T, E> {
            self.visit_str(&value.to_string())
        }
    )*};
}

impl<'de, T: Value> Visitor<'de> for Reader<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    as_text!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        let tidy = Vec::from_iter(text.split_whitespace()).join(" ");
        T::from_text(if T::TIDIED { &tidy } else { text }).map_err(|rule| match rule {
            UNREADABLE => E::custom(format_args!("expected {}, not {text:?}", T::EXPECTED)),
            rule => E::custom(format_args!("{text:?} {rule}")),
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<T, A::Error> {
        T::from_table(table)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<T, A::Error> {
        T::from_list(list)
    }
}

/// A list, or its only item. A dependency's list replaces the top level's.
impl<T: Value> Value for Vec<T> {
    const EXPECTED: &str = T::EXPECTED;

    fn from_text(text: &str) -> Checked<Self> {
        Ok(vec![T::from_text(text)?])
    }

    fn from_table<'de, A: MapAccess<'de>>(table: A) -> Result<Self, A::Error> {
        Ok(vec![T::from_table(table)?])
    }

    fn from_list<'de, A: SeqAccess<'de>>(mut list: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .map(|item| item.map(|Read(item)| item))
            .collect()
    }
}

/// Text whose spaces and line ends are part of it.
#[derive(Clone)]
pub(super) struct Verbatim(pub(super) String);

impl Value for Verbatim {
    const EXPECTED: &str = "text in quotes";
    const TIDIED: bool = false;

    fn from_text(text: &str) -> Checked<Self> {
        Ok(Self(text.into()))
    }
}

/// A feature that is off until it is given `true` or a table of settings.
#[derive(Clone)]
pub(super) struct Switch<T> {
    on: bool,
    settings: T,
}

impl<T> Switch<T> {
    pub(super) fn settings_if_on(&self) -> Option<&T> {
        self.on.then_some(&self.settings)
    }
}

impl<T: Value + Default> Value for Switch<T> {
    const EXPECTED: &str = "true, false or a table of settings";

    fn from_text(text: &str) -> Checked<Self> {
        let (on, settings) = (bool::from_text(text)?, T::default());
        Ok(Self { on, settings })
    }

    fn from_table<'de, A: MapAccess<'de>>(table: A) -> Result<Self, A::Error> {
        T::from_table(table).map(|settings| Self { on: true, settings })
    }

    fn inherit(self, top: &Self) -> Self {
        let settings = self.settings.inherit(&top.settings);
        Self { settings, ..self }
    }
}

/// Defines tables of optional fields, which are inherited one by one.
macro_rules! tables {
    ($($(#[$doc:meta])* $table:ident { $($field:ident: $value:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Default, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub(super) struct $table {$(
            #[serde(deserialize_with = "super::value::optional")]
            pub(super) $field: Option<$value>,
        )*}

        impl super::value::Value for $table {
            const EXPECTED: &str = "a table of settings";

            fn from_table<'de, A: serde::de::MapAccess<'de>>(table: A) -> Result<Self, A::Error> {
                super::value::fields(table)
            }

            fn inherit(self, top: &Self) -> Self {
                Self {$(
                    $field: match (self.$field, &top.$field) {
                        (Some(own), Some(top)) => Some(own.inherit(top)),
                        (own, top) => own.or_else(|| top.clone()),
                    },
                )*}
            }
        }
    )*};
}

/// Says how each type is read from a scalar.
macro_rules! scalars {
    ($($type:ty, $expected:literal, |$text:ident| $read:expr;)*) => {$(
        impl super::value::Value for $type {
            const EXPECTED: &str = $expected;

            fn from_text($text: &str) -> crate::check::Checked<Self> {
                $read
            }
        }
    )*};
}

pub(super) use {scalars, tables};

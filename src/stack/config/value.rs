//! Reads a field that can be written in more than one form: as text, as a table or as a list.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer, StrDeserializer};
use serde::de::{Deserialize, DeserializeOwned, Deserializer};
use serde::de::{Error, MapAccess, SeqAccess, Unexpected, Visitor};

/// The forms that a field accepts. The others are refused.
pub(super) trait Value: Sized {
    /// Follows the word "expected" in an error.
    const EXPECTED: &str;

    /// Numbers and booleans arrive as text too, so `3` and `"3"` are the same.
    fn from_text<E: Error>(text: &str) -> Result<Self, E> {
        Err(E::invalid_type(Unexpected::Str(text), &Self::EXPECTED))
    }

    fn from_table<'de, A: MapAccess<'de>>(_: A) -> Result<Self, A::Error> {
        Err(Error::invalid_type(Unexpected::Map, &Self::EXPECTED))
    }

    fn from_list<'de, A: SeqAccess<'de>>(_: A) -> Result<Self, A::Error> {
        Err(Error::invalid_type(Unexpected::Seq, &Self::EXPECTED))
    }
}

pub(super) fn read<'de, D: Deserializer<'de>, T: Value>(deserializer: D) -> Result<T, D::Error> {
    deserializer.deserialize_any(ValueVisitor(PhantomData))
}

struct ValueVisitor<T>(PhantomData<T>);

macro_rules! as_text {
    ($($visit:ident: $scalar:ty),*) => {$(
        fn $visit<E: Error>(self, value: $scalar) -> Result<T, E> {
            T::from_text(&value.to_string())
        }
    )*};
}

impl<'de, T: Value> Visitor<'de> for ValueVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    as_text!(visit_str: &str, visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<T, A::Error> {
        T::from_table(table)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<T, A::Error> {
        T::from_list(list)
    }
}

/// `#[serde(untagged)]` would accept the same input, but its errors name neither field nor cause.
#[derive(Clone)]
pub(super) enum TextOrTable<S, T> {
    Text(S),
    Table(T),
}

impl<S: Value, T: DeserializeOwned> Value for TextOrTable<S, T> {
    const EXPECTED: &str = S::EXPECTED;

    fn from_text<E: Error>(text: &str) -> Result<Self, E> {
        S::from_text(text).map(Self::Text)
    }

    fn from_table<'de, A: MapAccess<'de>>(table: A) -> Result<Self, A::Error> {
        T::deserialize(MapAccessDeserializer::new(table)).map(Self::Table)
    }
}

impl<'de, S: Value, T: DeserializeOwned> Deserialize<'de> for TextOrTable<S, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read(deserializer)
    }
}

/// A list, or its only item without the brackets.
#[derive(Clone, serde::Deserialize)]
#[serde(transparent, bound = "T: DeserializeOwned")]
pub(super) struct List<T>(#[serde(deserialize_with = "read")] pub(super) Vec<T>);

impl<T: DeserializeOwned> Value for Vec<T> {
    const EXPECTED: &str = "a list, or one item";

    fn from_text<E: Error>(text: &str) -> Result<Self, E> {
        Ok(vec![T::deserialize(StrDeserializer::new(text))?])
    }

    fn from_table<'de, A: MapAccess<'de>>(table: A) -> Result<Self, A::Error> {
        Ok(vec![T::deserialize(MapAccessDeserializer::new(table))?])
    }

    fn from_list<'de, A: SeqAccess<'de>>(list: A) -> Result<Self, A::Error> {
        Self::deserialize(SeqAccessDeserializer::new(list))
    }
}

//! Values that are a word or a small table, and that an override replaces whole.

use std::time::Duration;

use serde::Deserialize;
use serde::de::{Error, MapAccess};

use super::quantity::{NonNegative, Positive};
use super::value::{Read, UNREADABLE, Value, fields};
use crate::budget::Budget;
use crate::check::{self, Checked};

impl Value for Budget {
    const EXPECTED: &str = "\"unlimited\" or a table with `per_success` and `reserve`";

    fn from_text(text: &str) -> Checked<Self> {
        let unlimited = text.eq_ignore_ascii_case("unlimited");
        check::require(unlimited, Self::unlimited(), UNREADABLE)
    }

    fn from_table<'de, A: MapAccess<'de>>(table: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Fields {
            per_success: Read<NonNegative>,
            reserve: Read<Positive>,
            per_second: Option<Read<NonNegative>>,
        }

        let given: Fields = fields(table)?;
        let budget = Self::new(given.per_success.0.0, given.reserve.0.0);
        Ok(given
            .per_second
            .map_or(budget, |Read(tokens)| budget.per_second(tokens.0)))
    }
}

#[derive(Clone, Copy)]
pub(super) enum OpenFor {
    Exactly(Duration),
    Growing(Duration, Duration),
}

impl Value for OpenFor {
    const EXPECTED: &str = "a duration with a unit, or a table with `first` and `longest`";

    fn from_text(text: &str) -> Checked<Self> {
        Duration::from_text(text).map(Self::Exactly)
    }

    fn from_table<'de, A: MapAccess<'de>>(table: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Fields {
            first: Read<Duration>,
            longest: Read<Duration>,
        }

        let Fields { first, longest } = fields(table)?;
        if longest.0 < first.0 {
            return Err(A::Error::custom(
                "`longest` must not be shorter than `first`",
            ));
        }
        Ok(Self::Growing(first.0, longest.0))
    }
}

//! Which paths of one route a limit is on, since some servers keep a quota for each id.

use std::collections::VecDeque;

/// Bounds the memory and the search. The path that joined first makes room.
const MAX_PATHS: usize = 32;
/// The most evidence that is kept for a limit on some paths alone, so that six refusals of other
/// paths overturn it.
const MAX_LEAD: i32 = 12;
/// What such a refusal counts for. Where a limit is shared by many ids, some repeat by chance.
const NEW_PATH: i32 = -2;

/// The limit is on the whole route, until the calls that meet it keep being for the same paths.
#[derive(Debug, Default)]
pub(super) struct Paths {
    /// Hashes of the latest paths to meet the limit.
    limited: VecDeque<u64>,
    /// How far the evidence for a limit on those alone leads that for one on the route.
    lead: i32,
    any_refused: bool,
}

impl Paths {
    pub(super) fn is_narrow(&self) -> bool {
        self.lead > 0
    }

    pub(super) fn covers(&self, path: impl FnOnce() -> u64) -> bool {
        !self.is_narrow() || self.limited.contains(&path())
    }

    /// Whether the limit is on more than one path, each of which may be counted apart.
    pub(super) fn are_several(&self) -> bool {
        self.is_narrow() && self.limited.len() > 1
    }

    /// Whether this path has not met the limit, and too few others have to assume that it would.
    pub(super) fn may_spare(&self, path: u64) -> bool {
        self.limited.len() < MAX_PATHS / 2 && !self.limited.contains(&path)
    }

    pub(super) fn any_refused(&self) -> bool {
        self.any_refused
    }

    pub(super) fn is_empty(&self) -> bool {
        self.limited.is_empty()
    }

    /// Notes a call that was refused, or else told that it had the last of the quota.
    pub(super) fn met_limit(&mut self, path: u64, refused: bool, is_retry: bool) {
        let is_known = self.limited.contains(&path);
        if !is_known {
            self.limited.truncate(MAX_PATHS - 1);
            self.limited.push_front(path);
        }
        self.any_refused |= refused;
        // A retry is for the same path whatever the limit is on.
        if !is_retry {
            self.lead = (self.lead + if is_known { 1 } else { NEW_PATH }).clamp(NEW_PATH, MAX_LEAD);
        }
    }

    /// Confines the limit to the paths that are refused.
    pub(super) fn narrow(&mut self) {
        self.lead = MAX_LEAD;
        self.limited.retain(|_| self.any_refused);
    }

    pub(super) fn widen(&mut self) {
        self.lead = 0;
    }
}

//! Picks a member: the first of two drawn by weight, unless the second is clearly cheaper.

use std::ops::Range;

use rand::RngExt;
use rand::rngs::SmallRng;

use super::load::{Averages, Ending, Flight, Load, Moment};
use crate::jitter;

/// Another member must be this many times cheaper to replace the first, so that noise does not
/// override the weights.
const MARGIN: f64 = 1.5;

pub(super) trait Circuit {
    fn is_closed(&self) -> bool;
}

pub(super) struct Slot<T> {
    pub(super) member: T,
    pub(super) weight: u32,
    pub(super) tier: u32,
    pub(super) load: Load,
    /// How much one call in flight adds to its cost.
    crowding: f64,
}

impl<T: Circuit> Slot<T> {
    #[inline]
    pub(super) fn is_serving(&self) -> bool {
        !self.load.is_set_aside() && self.member.is_closed()
    }
}

struct Tier {
    slots: Range<usize>,
    /// The sum of the weights up to and including each member's. Empty if they are all equal.
    ends: Vec<u64>,
}

impl Tier {
    /// Two members by weight, which differ if there are two.
    #[inline]
    fn draw(&self, random: &mut SmallRng) -> [usize; 2] {
        let Some(&total) = self.ends.last() else {
            let first = random.random_range(self.slots.clone());
            let second = first + random.random_range(1..self.slots.len().max(2));
            let past = if second < self.slots.end {
                0
            } else {
                self.slots.len()
            };
            return [first, second - past];
        };
        let at = |point| self.ends.partition_point(|end| *end <= point);
        let first = at(random.random_range(0..total));
        let start = first.checked_sub(1).map_or(0, |before| self.ends[before]);
        let weight = self.ends[first] - start;
        let point = random.random_range(0..total - weight);
        let second = at(if point < start { point } else { point + weight });
        [first, second].map(|index| self.slots.start + index)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Pick {
    pub(super) index: usize,
    pub(super) is_probe: bool,
}

pub(super) struct Balancer<T> {
    /// In the order of their tiers.
    slots: Vec<Slot<T>>,
    /// Empty from a change of members until the next pick.
    tiers: Vec<Tier>,
    picks: u64,
    /// Over all members.
    typical: Averages,
    random: SmallRng,
}

impl<T: Circuit> Balancer<T> {
    pub(super) fn new() -> Self {
        Self {
            slots: Vec::new(),
            tiers: Vec::new(),
            picks: 0,
            typical: Averages::default(),
            random: jitter::fork(),
        }
    }

    pub(super) fn slots(&self) -> &[Slot<T>] {
        &self.slots
    }

    pub(super) fn insert(&mut self, member: T, weight: u32, tier: u32) {
        let slot = Slot {
            member,
            weight,
            tier,
            load: Load::default(),
            crowding: 1.0,
        };
        let index = self.slots.partition_point(|slot| slot.tier <= tier);
        self.slots.insert(index, slot);
        self.tiers.clear();
    }

    pub(super) fn remove(&mut self, index: usize) -> T {
        self.tiers.clear();
        self.slots.remove(index).member
    }

    #[cold]
    fn build_tiers(&mut self) {
        let mut start = 0;
        for slots in self.slots.chunk_by_mut(|a, b| a.tier == b.tier) {
            let least = slots.iter().map(|slot| slot.weight).min().unwrap_or(1);
            let (mut ends, mut total) = (Vec::new(), 0);
            for slot in slots.iter_mut() {
                slot.crowding = f64::from(least) / f64::from(slot.weight);
                total += u64::from(slot.weight);
                ends.push(total);
            }
            if slots.iter().all(|slot| slot.weight == least) {
                ends.clear();
            }
            let slots = start..start + slots.len();
            start = slots.end;
            self.tiers.push(Tier { slots, ends });
        }
    }

    /// A member that is serving or due a probe, from the first tier that has one for this call.
    #[inline]
    pub(super) fn pick(
        &mut self,
        time: f64,
        repeatable: bool,
        allows: impl Fn(&T) -> bool,
    ) -> Option<Pick> {
        if self.tiers.is_empty() {
            self.build_tiers();
        }
        let (now, typical) = (self.moment(time), &self.typical);
        let (slots, random) = (&self.slots, &mut self.random);
        self.tiers.iter().find_map(|tier| {
            let drawn = tier.draw(random);
            let first = &slots[drawn[0]];
            if first.load.is_due_a_probe(now, repeatable) && allows(&first.member) {
                let (index, is_probe) = (drawn[0], true);
                return Some(Pick { index, is_probe });
            }
            let roll = random.random();
            let fits = |index: &usize| slots[*index].is_serving() && allows(&slots[*index].member);
            let cost =
                |index: usize, rival: usize| slots[index].cost(time, typical, &slots[rival], roll);
            let is_sound = |index: &usize| !slots[*index].load.is_suspect(time, typical);
            // Two draws can both be bad, and then the whole tier is searched.
            let index = cheapest(drawn.into_iter().filter(fits), cost)
                .filter(is_sound)
                .or_else(|| {
                    let all = (drawn[0]..tier.slots.end).chain(tier.slots.start..drawn[0]);
                    cheapest(all.filter(fits), cost)
                })?;
            let is_probe = false;
            Some(Pick { index, is_probe })
        })
    }

    /// The least bad member of any tier, for a call that no serving member can take.
    pub(super) fn pick_any(&mut self, time: f64, allows: impl Fn(&T) -> bool) -> Option<Pick> {
        let (slots, typical) = (&self.slots, &self.typical);
        let start = self.random.random_range(0..slots.len().max(1));
        let all = (start..slots.len()).chain(0..start);
        // A failing member may work for this call, and a refused credential will not.
        let among = |set_aside| {
            let fits = |index: &usize| {
                slots[*index].load.is_set_aside() == set_aside && allows(&slots[*index].member)
            };
            cheapest(all.clone().filter(fits), |index, rival| {
                slots[index].cost(time, typical, &slots[rival], 0.0)
            })
        };
        let index = among(false).or_else(|| among(true))?;
        let is_probe = !slots[index].is_serving();
        Some(Pick { index, is_probe })
    }

    #[inline]
    fn moment(&self, time: f64) -> Moment {
        let picks = self.picks;
        Moment { time, picks }
    }

    #[inline]
    pub(super) fn start(&mut self, pick: Pick, time: f64) -> Flight {
        self.picks += 1;
        let now = self.moment(time);
        self.slots[pick.index].load.start(now, pick.is_probe)
    }

    /// Records the result. Returns false if it is stale: a probe has reset the member's statistics
    /// since the attempt began.
    pub(super) fn end(&mut self, index: usize, flight: Flight, ending: Ending, time: f64) -> bool {
        let (answered, took) = (ending == Ending::Answered, time - flight.sent);
        // If every member was out they may all be back, so probe the others soon, or this one would
        // get every call.
        if answered && flight.is_probe && !self.slots.iter().any(Slot::is_serving) {
            let others = self
                .slots
                .iter_mut()
                .enumerate()
                .filter(|(it, _)| *it != index);
            others.for_each(|(_, slot)| slot.load.probe_soon());
        }
        let is_current = (self.slots[index].load).end(flight, ending, time, &self.typical);
        // One bad member's errors and timeouts must not pass for the whole pool's.
        let took = if answered { took } else { 0.0 };
        self.typical.record(ending, took, 1.0 / 8.0);
        is_current
    }
}

impl<T> Slot<T> {
    /// `roll` is a random number in `0..1`. A member in slow start is skipped if it is above the
    /// member's readiness.
    #[inline]
    fn cost(&self, now: f64, typical: &Averages, rival: &Self, roll: f64) -> f64 {
        let crowd = 1.0 + f64::from(self.load.in_flight) * self.crowding;
        match roll < self.load.readiness(now) {
            true => self.load.cost(now, typical, &rival.load) * crowd,
            false => f64::INFINITY,
        }
    }
}

#[inline]
fn cheapest(
    indexes: impl Iterator<Item = usize>,
    cost: impl Fn(usize, usize) -> f64,
) -> Option<usize> {
    indexes.reduce(
        |best, rival| match cost(rival, best) * MARGIN < cost(best, rival) {
            true => rival,
            false => best,
        },
    )
}

//! Arranges facts: causes before effects, then as each lane has them. It sees no clock, and never
//! recurses.

use std::collections::{BTreeSet, HashMap};

/// A fact, as far as order goes. Entries come sorted by lane, and in each lane's own order.
pub struct Entry<'a> {
    pub id: &'a str,
    pub cause: Option<&'a str>,
    /// What orders it besides its cause: a log, a quarantine or a sequence. Numbered from 0.
    pub lane: usize,
    /// Entries with one id that agree in this are one fact, sent to several zones or streams.
    /// The first is the origin.
    pub assertion: [&'a str; 4],
    pub to_zone: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    None,
    /// Its place in the arrangement.
    Found(usize),
    Absent,
    Ambiguous,
    /// The cause is also an effect, and the cycle was cut here.
    Cycle,
}

#[derive(Debug)]
pub struct Placed {
    pub entry: usize,
    pub cause: Cause,
    /// The place of the previous fact with the same parent, if nothing orders the two.
    pub unordered_with: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Arrangement {
    pub facts: Vec<Placed>,
    /// The entries of each cycle, each caused by the next.
    pub cycles: Vec<Vec<usize>>,
    /// The entries of each id that names several different facts.
    pub ambiguous: Vec<Vec<usize>>,
}

/// The entries that have one id, and those that name it as their cause.
#[derive(Default)]
struct Namesakes {
    members: Vec<usize>,
    effects: Vec<usize>,
    is_ambiguous: bool,
    unplaced: usize,
    last_place: usize,
}

struct Arranger<'a> {
    entries: &'a [Entry<'a>],
    ids: HashMap<&'a str, Namesakes>,
    is_placed: Vec<bool>,
    /// The places of the placed facts, by id and destination.
    copies: HashMap<(&'a str, &'a str), Vec<usize>>,
    /// Those that wait for no cause.
    ready: BTreeSet<usize>,
    /// For each lane, its unplaced entries lie in this range.
    lanes: Vec<std::ops::Range<usize>>,
    done: Arrangement,
}

pub fn arrange(entries: &[Entry<'_>]) -> Arrangement {
    let mut arranger = Arranger::new(entries);
    while let Some(entry) = arranger.choose() {
        arranger.place(entry);
    }
    let mut done = arranger.done;
    let ambiguous = arranger.ids.into_values().filter(|id| id.is_ambiguous);
    done.ambiguous = ambiguous.map(|id| id.members).collect();
    done.ambiguous.sort();
    mark_unordered(entries, &mut done.facts);
    done
}

impl<'a> Arranger<'a> {
    fn new(entries: &'a [Entry<'a>]) -> Self {
        let (mut ids, mut lanes) = (HashMap::<_, Namesakes>::new(), Vec::new());
        for (index, entry) in entries.iter().enumerate() {
            let id = ids.entry(entry.id).or_default();
            id.members.push(index);
            id.unplaced += 1;
            id.is_ambiguous |= entries[id.members[0]].assertion != entry.assertion;
            lanes.resize(entry.lane + 1, index..index);
            lanes[entry.lane].end = index + 1;
        }
        let mut ready = BTreeSet::new();
        for (index, entry) in entries.iter().enumerate() {
            // After all the facts that its cause may be, an effect is after the right one.
            match entry.cause.and_then(|cause| ids.get_mut(cause)) {
                Some(cause) => cause.effects.push(index),
                None => _ = ready.insert(index),
            }
        }
        Self {
            entries,
            ids,
            is_placed: vec![false; entries.len()],
            copies: HashMap::new(),
            ready,
            lanes,
            done: Arrangement::default(),
        }
    }

    /// The next of some lane if it can be, and out of its lane's order only if it must.
    fn choose(&mut self) -> Option<usize> {
        for lane in &mut self.lanes {
            lane.start = lane
                .clone()
                .find(|&entry| !self.is_placed[entry])
                .unwrap_or(lane.end);
        }
        let mut firsts = self.lanes.iter().filter_map(|lane| lane.clone().next());
        let any = firsts.clone().next()?;
        let ready = firsts
            .find(|first| self.ready.contains(first))
            .or(self.ready.first().copied());
        Some(ready.unwrap_or_else(|| self.cut_cycle(any)))
    }

    /// When every entry waits for another, their causes lead round in a circle.
    fn cut_cycle(&mut self, from: usize) -> usize {
        let cause_of =
            |entry: usize| &self.ids[self.entries[entry].cause.expect("it waits for one")];
        let (mut path, mut steps, mut at) = (Vec::new(), HashMap::new(), from);
        while *steps.entry(at).or_insert(path.len()) == path.len() {
            path.push(at);
            at = *cause_of(at)
                .members
                .iter()
                .find(|&&member| !self.is_placed[member])
                .expect("it waits for one");
        }
        let mut cycle = path.split_off(steps[&at]);
        // A circle through an ambiguous id may be none at all.
        if let Some(&doubtful) = cycle.iter().find(|&&entry| cause_of(entry).is_ambiguous) {
            return doubtful;
        }
        let first = (0..cycle.len())
            .min_by_key(|&step| cycle[step])
            .unwrap_or_default();
        cycle.rotate_left(first);
        let cut = cycle[0];
        self.done.cycles.push(cycle);
        cut
    }

    /// The copy of its cause that went to the zone which an entry is from, unless different facts
    /// with that id did.
    fn answered_copy(&self, effect: &Entry<'a>, cause: &Namesakes) -> Option<usize> {
        let copies = self.copies.get(&(effect.cause?, effect.assertion[0]))?;
        (copies.last().copied()).filter(|_| copies.len() == 1 || !cause.is_ambiguous)
    }

    fn place(&mut self, entry: usize) {
        let this = &self.entries[entry];
        let cause = match self.entries[entry].cause.map(|cause| self.ids.get(cause)) {
            None => Cause::None,
            Some(None) => Cause::Absent,
            Some(Some(cause))
                if cause.unplaced == 0
                    && let Some(place) = self.answered_copy(this, cause) =>
            {
                Cause::Found(place)
            }
            Some(Some(cause)) if cause.is_ambiguous => Cause::Ambiguous,
            Some(Some(cause)) if cause.unplaced > 0 => Cause::Cycle,
            Some(Some(cause)) => Cause::Found(cause.last_place),
        };
        self.ready.remove(&entry);
        self.is_placed[entry] = true;
        let copy = self.done.facts.len();
        self.copies
            .entry((this.id, this.to_zone))
            .or_default()
            .push(copy);
        let id = self
            .ids
            .get_mut(self.entries[entry].id)
            .expect("every entry has its id");
        (id.unplaced, id.last_place) = (id.unplaced - 1, self.done.facts.len());
        if id.unplaced == 0 {
            self.ready
                .extend(id.effects.iter().filter(|&&effect| !self.is_placed[effect]));
        }
        self.done.facts.push(Placed {
            entry,
            cause,
            unordered_with: None,
        });
    }
}

/// Marks the neighbouring siblings between which there is no path of causes and lanes.
fn mark_unordered(entries: &[Entry<'_>], facts: &mut [Placed]) {
    let lanes: Vec<_> = facts.iter().map(|fact| entries[fact.entry].lane).collect();
    let parent = |fact: &Placed| {
        if let Cause::Found(place) = fact.cause {
            Some(place)
        } else {
            None
        }
    };
    let parents: Vec<_> = facts.iter().map(parent).collect();
    let (mut last_child, mut doubtful_lanes) = (HashMap::new(), BTreeSet::new());
    for (place, fact) in facts.iter_mut().enumerate() {
        let sibling = last_child.insert(parents[place], place);
        fact.unordered_with = sibling.filter(|&sibling| lanes[sibling] != lanes[place]);
        doubtful_lanes.extend(fact.unordered_with.map(|sibling| lanes[sibling]));
    }
    for lane in doubtful_lanes {
        // For each fact, and for each lane so far: the latest fact of `lane` known to precede it.
        let (mut known, mut known_in) = (Vec::new(), HashMap::new());
        for (place, fact) in facts.iter_mut().enumerate() {
            let in_lane: &mut Option<usize> = known_in.entry(lanes[place]).or_default();
            let by_cause = parents[place].and_then(|parent| known[parent]);
            *in_lane = if lanes[place] == lane {
                Some(place)
            } else {
                by_cause.max(*in_lane)
            };
            known.push(*in_lane);
            fact.unordered_with
                .take_if(|&mut sibling| lanes[sibling] == lane && Some(sibling) <= *in_lane);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lanes of `id`, `id<cause` or `origin:id<cause`.
    fn entries<'a>(lanes: &[&'a str]) -> Vec<Entry<'a>> {
        let entry = |lane, word: &'a str| {
            let (origin, word) = word.split_once(':').unwrap_or(("", word));
            let (id, cause) = word
                .split_once('<')
                .map_or((word, None), |(id, cause)| (id, Some(cause)));
            Entry {
                id,
                cause,
                lane,
                assertion: [origin; 4],
                to_zone: "here",
            }
        };
        let lanes = lanes.iter().enumerate();
        lanes
            .flat_map(|(lane, words)| words.split(' ').map(move |word| entry(lane, word)))
            .collect()
    }

    /// The ids in order, with `?` before one that is unordered.
    fn shown(lanes: &[&str]) -> String {
        let entries = entries(lanes);
        let show = |fact: &Placed| {
            format!(
                "{}{}",
                fact.unordered_with.map_or("", |_| "?"),
                entries[fact.entry].id
            )
        };
        arrange(&entries)
            .facts
            .iter()
            .map(show)
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn causes_come_first_and_offsets_decide_the_rest() {
        assert_eq!(shown(&["c<b x b<a a y"]), "x a b c y");
        assert_eq!(shown(&["reply<ask later", "ask"]), "ask reply later");
    }

    #[test]
    fn only_facts_that_nothing_orders_are_unordered() {
        assert_eq!(shown(&["a b", "c d"]), "a b ?c d");
        assert_eq!(shown(&["a b<a", "c<a"]), "a b ?c");
        assert_eq!(shown(&["a b<a", "c<b d<a"]), "a b c d");
    }

    #[test]
    fn cycles_are_cut_once_and_named() {
        let done = arrange(&entries(&["tail<b a<b b<a own<own"]));
        assert_eq!(done.cycles, [vec![1, 2], vec![3]]);
        let causes: Vec<_> = done
            .facts
            .iter()
            .map(|fact| (fact.entry, fact.cause))
            .collect();
        assert_eq!(
            causes,
            [
                (1, Cause::Cycle),
                (2, Cause::Found(0)),
                (0, Cause::Found(1)),
                (3, Cause::Cycle)
            ]
        );
    }

    #[test]
    fn a_reply_that_reuses_its_causes_id_is_ambiguous_and_no_cycle() {
        let done = arrange(&entries(&["B:1<1", "A:1"]));
        assert_eq!((done.cycles.len(), &done.ambiguous), (0, &vec![vec![0, 1]]));
        assert_eq!(
            (done.facts[1].entry, done.facts[1].cause),
            (0, Cause::Ambiguous)
        );
    }

    #[test]
    fn any_tangle_is_placed_once_with_causes_first() {
        let names: Vec<_> = (0..14).map(|name| name.to_string()).collect();
        for seed in 0..2000 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let entry = |index: usize| Entry {
                id: &names[random.usize(..12)],
                cause: names.get(random.usize(..16)).map(|name| &**name),
                lane: index / 4,
                assertion: [&names[random.usize(..2)]; 4],
                to_zone: &names[random.usize(..2)],
            };
            let entries: Vec<_> = (0..12).map(entry).collect();
            let facts = arrange(&entries).facts;
            let placed: BTreeSet<_> = facts.iter().map(|fact| fact.entry).collect();
            assert_eq!((placed.len(), facts.len()), (12, 12), "seed {seed}");
            for (place, fact) in facts.iter().enumerate() {
                if let Cause::Found(parent) = fact.cause {
                    let is_cause =
                        |other: &Placed| Some(entries[other.entry].id) == entries[fact.entry].cause;
                    assert!(
                        is_cause(&facts[parent]) && !facts[place..].iter().any(is_cause),
                        "seed {seed}"
                    );
                }
            }
        }
    }
}

//! GTID sets, against a plain set of numbers.

use std::collections::BTreeSet;

use binspool_types::gtid::{Gtid, GtidSet, GtidSource};
use proptest::collection::vec;
use proptest::prelude::*;

/// Which source, and which number.
type Plain = BTreeSet<(usize, u64)>;

const SOURCES: [(u8, &str); 4] = [(1, ""), (1, "tag"), (0xfe, ""), (0xff, "_2")];
const NUMBERS: u64 = 12;

fn gtid(&(source, number): &(usize, u64)) -> Gtid {
    let (byte, tag) = SOURCES[source];
    let source = GtidSource::new([byte; 16], tag.as_bytes()).unwrap();
    Gtid::MySql { source, number }
}

fn set_of<'a>(members: impl IntoIterator<Item = &'a (usize, u64)>) -> GtidSet {
    let mut set = GtidSet::default();
    for member in members {
        set.insert(&gtid(member));
    }
    set
}

fn any_members() -> impl Strategy<Value = Vec<(usize, u64)>> {
    (1..=SOURCES.len()).prop_flat_map(|sources| vec((0..sources, 1..NUMBERS), 0..30))
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn a_set_holds_what_was_inserted_in_any_order(members in any_members()) {
        let (set, plain) = (set_of(&members), Plain::from_iter(members));
        for member in (0..SOURCES.len()).flat_map(|source| (0..=NUMBERS).map(move |it| (source, it))) {
            prop_assert_eq!(set.contains(&gtid(&member)), plain.contains(&member));
        }
        prop_assert_eq!(set.is_empty(), plain.is_empty());
        prop_assert_eq!(set, set_of(&plain));
    }

    #[test]
    fn union_difference_and_cover_are_those_of_sets(left in any_members(), right in any_members()) {
        let (mut set, other) = (set_of(&left), set_of(&right));
        let (left, right) = (Plain::from_iter(left), Plain::from_iter(right));
        prop_assert_eq!(set.without(&other), set_of(left.difference(&right)));
        prop_assert_eq!(set.covers(&other), left.is_superset(&right));
        set.extend(&other);
        prop_assert!(set.covers(&other));
        prop_assert_eq!(set, set_of(left.union(&right)));
    }

    #[test]
    fn text_and_binary_read_back(members in any_members()) {
        let set = set_of(&members);
        let one_by_one = Vec::from_iter(members.iter().map(|member| gtid(member).to_string()));
        for text in [set.to_string(), set.to_string().to_uppercase(), one_by_one.join(",\n")] {
            prop_assert_eq!(&text.parse::<GtidSet>().unwrap(), &set);
        }
        let binary = set.encode_mysql();
        prop_assert!(GtidSet::decode_mysql(&binary[..binary.len() - 1]).is_err());
        prop_assert_eq!(GtidSet::decode_mysql(&binary), Ok(set));
    }

    #[test]
    fn a_mariadb_position_is_the_last_of_each_domain(history in vec((0..3u32, any::<u32>(), 1..20u64), 0..9)) {
        let gtid = |(domain, server_id, sequence)| Gtid::MariaDb { domain, server_id, sequence };
        let mut set = GtidSet::default();
        for &member in &history {
            set.insert(&gtid(member));
        }
        for domain in 0..3 {
            let last = history.iter().rfind(|it| it.0 == domain).map_or(0, |it| it.2);
            for sequence in 1..=20 {
                prop_assert_eq!(set.contains(&gtid((domain, 1, sequence))), sequence <= last);
            }
        }
        prop_assert_eq!(set.to_string().parse(), Ok(set));
    }
}

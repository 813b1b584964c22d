//! What a run can get wrong.

use std::fmt;

/// The discriminant is the invariant's number in the manual.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    Prefix = 1,
    Durability,
    Recovery,
    Damage,
    Memory,
    Progress,
    Determinism,
    Privacy,
    NoPanic,
    Snapshot,
    Delivery,
    Refusal,
    Wholeness,
    Ownership,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub invariant: Invariant,
    pub evidence: String,
}

pub type Verdict<T = ()> = Result<T, Violation>;

impl Invariant {
    pub fn broken(self, evidence: impl Into<String>) -> Violation {
        Violation {
            invariant: self,
            evidence: evidence.into(),
        }
    }

    fn claim(self) -> &'static str {
        match self {
            Self::Prefix => "the log is a prefix of the source's history",
            Self::Durability => "what a reader has seen survives",
            Self::Recovery => "an interrupted recovery ends the same",
            Self::Damage => "a torn tail is cut, and damage is reported",
            Self::Memory => "memory is bounded",
            Self::Progress => "the log catches up",
            Self::Determinism => "the same inputs give the same commands and bytes",
            Self::Privacy => "excluded values stay off the disk",
            Self::Delivery => "a feed holds each change once, and a copy equals the source",
            Self::Refusal => "binspool stops when going on is unsafe, and only then",
            Self::Wholeness => "a table in a copy is whole, or is said not to be",
            Self::Ownership => "no sink changes rows that another source wrote",
            Self::NoPanic => "nothing panics",
            Self::Snapshot => "a snapshot gives each row as it is at that point of the log",
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            invariant,
            evidence,
        } = self;
        write!(
            f,
            "broke invariant {} ({}): {evidence}",
            *invariant as u8,
            invariant.claim()
        )
    }
}

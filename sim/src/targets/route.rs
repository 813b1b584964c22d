//! The network between one process and its target, on which requests and answers are lost or late.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use binspool_types::error::Error;

use super::Shared;
use crate::aim::{self, Fault, Side};
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::reached;

pub struct Route {
    pub rng: RefCell<Rng>,
    /// One in so many requests fails.
    pub odds: Cell<u64>,
    /// Whether a request may arrive after its sender has given up.
    delays: bool,
    is_dead: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Answered,
    Lost,
    Unanswered,
    Late,
}

/// A target, as one process reaches it.
pub struct Routed<T> {
    pub target: Shared<T>,
    pub route: Rc<Route>,
}

impl<T> Clone for Routed<T> {
    fn clone(&self) -> Self {
        self.route.to(&self.target)
    }
}

impl Route {
    pub fn new(rng: Rng, odds: u64, delays: bool) -> Rc<Self> {
        Rc::new(Self {
            rng: rng.into(),
            odds: odds.into(),
            delays,
            is_dead: false.into(),
        })
    }

    pub fn to<T>(self: &Rc<Self>, target: &Shared<T>) -> Routed<T> {
        Routed {
            target: target.clone(),
            route: self.clone(),
        }
    }

    /// The process runs on to the end of its turn, but all its requests are lost.
    pub fn kill(&self) {
        self.is_dead.set(true);
    }

    pub fn is_dead(&self) -> bool {
        self.is_dead.get()
    }

    pub fn fails(&self) -> bool {
        self.rng.borrow_mut().one_in(self.odds.get())
    }

    pub fn fate(&self) -> Fate {
        if self.is_dead() {
            return Fate::Lost;
        }
        match aim::step(Side::Target) {
            Some(Fault::Kill | Fault::PowerLoss) => self.kill(),
            None if !self.fails() => return Fate::Answered,
            _ => aim::record(Fault::Failure),
        }
        match self.rng.borrow_mut().below(3) {
            0 => Fate::Lost,
            1 if self.delays => Fate::Late,
            _ => Fate::Unanswered,
        }
    }
}

impl<T> Routed<T> {
    /// `apply` carries the request out, and `delay` keeps it for later.
    pub fn request<R, A>(
        &self,
        request: R,
        apply: impl FnOnce(&mut T, R) -> A,
        delay: impl FnOnce(&mut T, R),
    ) -> Result<A, Error> {
        let target = &mut *self.target.borrow_mut();
        match self.route.fate() {
            Fate::Answered => return Ok(apply(target, request)),
            Fate::Lost if self.route.is_dead() => {}
            Fate::Lost => reached!(Path::RequestLost, "target: a request is lost"),
            Fate::Unanswered => {
                apply(target, request);
                reached!(Path::AnswerLost, "target: its answer is lost");
            }
            Fate::Late => {
                delay(target, request);
                reached!(Path::RequestLate, "target: a request will arrive late");
            }
        }
        Err(broken())
    }
}

pub fn broken() -> Error {
    Error::transient("the connection breaks", "Wait")
}

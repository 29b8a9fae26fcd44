//! The running functions, and the closures that they have made.

use std::cell::Cell;
use std::rc::Rc;

use index_vec::IndexVec;

use super::Val;
use super::{Arg, At};
use crate::ids::{CallableId, FileId, FnId};
use crate::ir::{self, Local, Span};
use crate::program::Def;
use crate::report::Location;

/// A running function.
#[derive(Clone)]
pub(super) struct Frame {
    pub function: FnId,
    pub file: FileId,
    /// The slot of its first local.
    pub base: usize,
    /// A unique number for this call, by which a closure can tell whether the function that made it is still running.
    pub serial: usize,
    /// In a helper: the call in the subject's own code that led here.
    pub site: Option<Rc<Site>>,
    /// In a constructor's loop: the `push` that puts an element at the position of the loop's turn.
    pub counted_push: Option<Span>,
}

pub(super) struct Site {
    pub at: At<()>,
    pub focus: u32,
    pub operands: Vec<Arg>,
    pub has_join: Cell<bool>,
}

pub(super) enum Callable<'p> {
    Closure(&'p ir::Closure, Frame),
    Path(&'p ir::Path, Def<'p>),
}

pub(super) struct Stack<'p> {
    pub frame: Frame,
    /// Each running function with its serial number, the outermost first.
    pub running: Vec<(FnId, usize)>,
    serials: usize,
    pub callables: IndexVec<CallableId, Callable<'p>>,
    /// Whether the running code is in a closure that other code may keep, and call later.
    pub is_deferred: bool,
    /// The helpers that need not be followed again, each with the shapes of the arguments that it had.
    pub followed: Vec<(FnId, Vec<Val>)>,
}

impl Frame {
    fn new(function: FnId, file: FileId) -> Self {
        Self {
            function,
            file,
            base: 0,
            serial: 0,
            site: None,
            counted_push: None,
        }
    }
}

impl<'p> Stack<'p> {
    pub fn new(function: FnId, file: FileId) -> Self {
        Self {
            frame: Frame::new(function, file),
            running: Vec::new(),
            serials: 0,
            callables: IndexVec::new(),
            is_deferred: false,
            followed: Vec::new(),
        }
    }

    /// Starts a function whose locals begin at `base`, and gives the frame to return to.
    pub fn push(
        &mut self,
        function: FnId,
        file: FileId,
        base: usize,
        site: Option<Rc<Site>>,
    ) -> Frame {
        self.serials += 1;
        self.running.push((function, self.serials));
        let outer = std::mem::replace(&mut self.frame, Frame::new(function, file));
        (self.frame.base, self.frame.serial, self.frame.site) = (base, self.serials, site);
        outer
    }

    pub fn pop(&mut self, outer: Frame) {
        self.running.pop();
        self.frame = outer;
    }

    pub fn is_running(&self, function: FnId) -> bool {
        self.running.iter().any(|(own, _)| *own == function)
    }

    pub fn slot(&self, local: Local) -> usize {
        self.frame.base + local as usize
    }

    /// The closure, if it is one that this call of the running function has made.
    pub fn own_closure(&self, id: CallableId) -> Option<&'p ir::Closure> {
        match &self.callables[id] {
            Callable::Closure(closure, frame) if frame.serial == self.frame.serial => Some(closure),
            _ => None,
        }
    }

    pub fn locate(&self, span: Span) -> Location {
        Location::new(self.frame.file, span)
    }

    /// The place in the subject's own code that `span` counts for, where its operator is, and the place in a helper.
    pub fn attribute(&self, span: Span) -> (At<()>, usize, Option<At<()>>) {
        let here = At::new(self.frame.function, self.locate(span), ());
        match &self.frame.site {
            Some(site) => (site.at.clone(), site.focus as usize, Some(here)),
            None => (here, span.focus as usize, None),
        }
    }

    pub fn own_location(&self, span: Span) -> Location {
        self.attribute(span).0.location
    }
}

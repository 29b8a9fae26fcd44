//! Follows a loop's counter into the list that the loop builds.

use super::{Flow, Val};
use crate::domain::{Collection, Key};
use crate::ir::{self, ExprKind, Span};

impl Flow<'_, '_> {
    /// Any one item of an aligned iterator, with its position left as a counter.
    pub(super) fn pick_counted(&mut self, item: &Val) -> Val {
        let key = self.key(&Val::Plain);
        let Key::Scalar(position) = key else {
            return item.clone();
        };
        self.pick(item, key).map(false, &mut |leaf, _| {
            if *leaf == Val::Scalar(position) {
                Val::Counter
            } else {
                leaf.clone()
            }
        })
    }

    /// The one `push` by which each turn of a loop adds to a list that starts empty, if a constructor is being run.
    pub(super) fn only_push(&self, repeat: &ir::Loop) -> Option<Span> {
        let ExprKind::Block(statements, value) = &repeat.body.kind else {
            return None;
        };
        self.is_building().then_some(())?;
        let (list, push) = statements
            .iter()
            .chain(value.as_deref())
            .find_map(|statement| match &statement.kind {
                ExprKind::Method(call) if &*call.name == "push" => match call.receiver.kind {
                    ExprKind::Local(list)
                        if self.slots[self.slot(list)]
                            == Val::Many(Collection::List, Val::Never.into()) =>
                    {
                        Some((list, statement.span))
                    }
                    _ => None,
                },
                _ => None,
            })?;
        let mut uses = 0;
        let skips = repeat.body.any(&mut |expr| {
            uses += usize::from(matches!(expr.kind, ExprKind::Local(local) if local == list));
            matches!(expr.kind, ExprKind::Continue(_))
        });
        (uses == 1 && !skips).then_some(push)
    }
}

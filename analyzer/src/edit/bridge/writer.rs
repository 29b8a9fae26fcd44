//! The text of a bridge.

use super::parts::{Form, Part, Passing};
use super::site::{self, Site, is_passive, is_repeatable};
use super::{Bridge, Obstacle};
use crate::edit::changes::{Edit, range};
use crate::ids::FnId;
use crate::ir::{Expr, ExprKind};

/// Written before a value of unknown type, to get a `&Tensor` from a tensor or a reference. A `)` follows the value.
const AS_TENSOR: &str = "std::borrow::Borrow::<Tensor>::borrow(&";

pub(super) struct Writer<'a, 'p> {
    site: Site<'a, 'p>,
    unwrap: &'static str,
    /// The variables that the bridges of this round bring in.
    names: &'a mut Vec<(FnId, String)>,
    edits: Vec<Edit>,
    /// The end of a block that was opened around the join.
    closing: Option<Edit>,
    start: usize,
}

impl<'a, 'p> Writer<'a, 'p> {
    /// `unwrap` follows each call that can fail.
    pub fn new(
        site: Site<'a, 'p>,
        unwrap: &'static str,
        names: &'a mut Vec<(FnId, String)>,
    ) -> Self {
        Self {
            start: site.join.span.start as usize,
            site,
            unwrap,
            names,
            edits: Vec::new(),
            closing: None,
        }
    }

    pub fn finish(mut self) -> Bridge {
        self.edits.extend(self.closing);
        Bridge {
            extent: self.start..self.site.join.span.end as usize,
            edits: self.edits,
        }
    }

    /// An expression for the target's device. A target that is computed in place gets a variable first.
    pub fn device(&mut self, parts: &[Part], target: usize) -> Result<String, Obstacle> {
        let part = &parts[target];
        // Each slicing of a list counts as another list, so a slice gets a variable too.
        let is_sliced = part
            .value
            .any(&mut |inner| matches!(inner.kind, ExprKind::Range { .. }));
        let is_named = is_repeatable(part.value) && part.form != Form::Fallible && !is_sliced;
        let written = self.site.text(part.value);
        if part.form == Form::Device {
            let borrow = if part.passing == Passing::Borrowed {
                "&"
            } else {
                ""
            };
            return is_named
                .then(|| format!("{borrow}{written}"))
                .ok_or("none of the values is sure to have a device");
        }
        if part.form == Form::Child {
            return self.device_of_child(part, parts);
        }
        let name = match is_named {
            true if self.site.lacks_type(part.value) => format!("{AS_TENSOR}{written})"),
            true if self.needs_parentheses(part.value) => format!("({written})"),
            true => written.to_owned(),
            false => self.hoist(parts, target)?,
        };
        Ok(format!(
            "{name}{}.device()",
            if part.form == Form::List { "[0]" } else { "" }
        ))
    }

    /// An expression for a child's device. A `let` reads it before the call, which may borrow the child mutably.
    fn device_of_child(&mut self, child: &Part, parts: &[Part]) -> Result<String, Obstacle> {
        let value = if let ExprKind::BorrowMut(inner) = &child.value.kind {
            inner
        } else {
            child.value
        };
        if !is_passive(value) {
            return Err("the child is the result of a call; give it a variable first");
        }
        let name = self.fresh_name("device");
        let written = self.site.text(value);
        let device = if child.operand.is_opaque {
            let mut named = parts
                .iter()
                .filter(|part| part.form == Form::Tensor && is_repeatable(part.value));
            let tensor = named
                .next()
                .ok_or("its tensors are results of calls; give one a variable first")?;
            format!(
                "device_of_opaque(&{written}, {}.device())",
                self.site.text(tensor.value)
            )
        } else {
            format!("device_of(&{written}){}", self.unwrap)
        };
        self.declare(&[format!("let {name} = shardable::{device};")]);
        Ok(format!("&{name}"))
    }

    /// Gives variables to the target and to what is computed before it, in their order.
    fn hoist(&mut self, parts: &[Part], target: usize) -> Result<String, Obstacle> {
        let last = parts[target].value.span;
        let holds_part = |expr: &Expr| {
            parts.iter().any(|part| {
                expr.span.start <= part.value.span.start && part.value.span.end <= expr.span.end
            })
        };
        if site::operands(self.site.join).into_iter().any(|other| {
            other.span.end <= last.start && !holds_part(other) && !self.site.can_wait(other)
        }) {
            return Err("its arguments would run in another order; give each a variable first");
        }
        let mut lets = Vec::new();
        let mut name = String::new();
        for (_, part) in parts[..=target]
            .iter()
            .enumerate()
            .filter(|(at, part)| *at == target || !is_passive(part.value))
        {
            let stem = stem(&self.site, part.value).filter(|stem| {
                stem.starts_with(char::is_lowercase) && syn::parse_str::<syn::Ident>(stem).is_ok()
            });
            let stem = stem.unwrap_or("value").to_owned();
            name = self.fresh_name(&stem);
            let written = self.site.text(part.value);
            // A field or an element cannot be moved out of its owner.
            let is_borrowed = (part.passing == Passing::Borrowed || part.form == Form::List)
                && matches!(
                    part.value.kind,
                    ExprKind::Field(..) | ExprKind::Index(_) | ExprKind::Deref(_)
                );
            let value = match part.form {
                Form::Fallible if !std::ptr::eq(part, &parts[target]) => written.to_owned(),
                Form::Fallible if self.needs_parentheses(part.value) => {
                    format!("({written}){}", self.unwrap)
                }
                Form::Fallible => format!("{written}{}", self.unwrap),
                _ if is_borrowed => format!("&{written}"),
                _ => written.to_owned(),
            };
            lets.push(format!("let {name} = {value};"));
            let layout = self.site.layout;
            let is_operand = part.form != Form::List
                && layout.before(layout.at(part.value.span.start as usize), 1) == "&";
            let star = if is_borrowed && is_operand && std::ptr::eq(part, &parts[target]) {
                "*"
            } else {
                ""
            };
            self.edits.push(Edit::replace(
                range(part.value.span),
                format!("{star}{name}"),
            ));
        }
        self.declare(&lets);
        Ok(name)
    }

    /// Puts statements before the join: above its own statement, or else in a block around it.
    fn declare(&mut self, lets: &[String]) {
        if let Some(statement) = self.site.statement() {
            self.start = statement;
            self.edits.splice(
                0..0,
                lets.iter()
                    .map(|line| self.site.layout.above(statement, line)),
            );
            return;
        }
        let mut inside = range(self.site.join.span);
        let is_parenthesised = self.site.is_parenthesised(self.site.join);
        if is_parenthesised {
            inside = inside.start + 1..inside.end - 1;
        }
        let (open, close) = if is_parenthesised || self.site.is_body() {
            ("", "")
        } else {
            ("(", ")")
        };
        self.edits.insert(
            0,
            Edit::insert(inside.start, format!("{open}{{ {} ", lets.join(" "))),
        );
        self.closing = Some(Edit::insert(inside.end, format!(" }}{close}")));
    }

    fn fresh_name(&mut self, stem: &str) -> String {
        let function = self.site.function;
        let candidates = [stem.to_owned()]
            .into_iter()
            .chain((2..).map(|number| format!("{stem}_{number}")));
        let mut free = candidates.filter(|name| {
            !self.site.uses_name(name) && !self.names.contains(&(function, name.clone()))
        });
        let name = free.next().unwrap_or_default();
        self.names.push((function, name.clone()));
        name
    }

    fn needs_parentheses(&self, expr: &Expr) -> bool {
        let is_postfix = matches!(
            expr.kind,
            ExprKind::Local(_)
                | ExprKind::Path(_)
                | ExprKind::Field(..)
                | ExprKind::Index(_)
                | ExprKind::Try(_)
                | ExprKind::Call(..)
                | ExprKind::Method(_)
        );
        !is_postfix && !self.site.is_parenthesised(expr)
    }

    /// Moves one part.
    pub fn cross(&mut self, part: &Part, device: &str) -> Result<(), Obstacle> {
        let (unwrap, written) = (self.unwrap, range(part.value.span));
        let item = if device.contains("tensor") {
            "moved"
        } else {
            "tensor"
        };
        let each = format!("map(|{item}| {item}.to_device({device}))");
        let borrow = if part.passing == Passing::Reference {
            "&"
        } else {
            ""
        };
        // In a chain with one call on each line, the bridge gets a line too.
        let next = self.site.layout.at(written.end);
        let gap = &self.site.layout.text[written.end..self.site.layout.span(next).start];
        let chain = if self.site.layout.token(next) == "." && gap.trim().is_empty() {
            gap
        } else {
            ""
        };
        let (before, after) = match (part.form, part.passing) {
            (_, Passing::Unknown) | (Form::Other | Form::Child, _) => {
                return Err("the type that the function takes is not known; pass `&` and a tensor");
            }
            (Form::Device, _) => return self.replace_device(part, device),
            (Form::Tensor, _) => (borrow, format!("{chain}.to_device({device}){unwrap}")),
            (Form::Fallible, _) => (borrow, format!("{unwrap}.to_device({device}){unwrap}")),
            (Form::Optional, Passing::Borrowed) => {
                ("", format!(".as_ref().{each}.transpose(){unwrap}"))
            }
            (Form::Optional, Passing::Reference) => {
                ("", format!(".as_ref().{each}.transpose(){unwrap}.as_ref()"))
            }
            (Form::Optional, _) => ("", format!(".{each}.transpose(){unwrap}")),
            (Form::List, _) => (
                borrow,
                format!(
                    ".iter().{each}.collect::<{}>(){unwrap}",
                    self.site.collection()
                ),
            ),
        };
        self.wrap(part, before, &after);
        Ok(())
    }

    /// Clones a part, so that it is an owned value like the moved parts and the original stays usable.
    pub fn duplicate(&mut self, part: &Part) {
        self.wrap(part, "", ".clone()");
    }

    fn wrap(&mut self, part: &Part, before: &str, after: &str) {
        let written = range(part.value.span);
        let is_hoisted = self.edits.iter().any(|edit| edit.range == written);
        let (open, close) = if self.site.lacks_type(part.value) {
            (AS_TENSOR, ")")
        } else if !is_hoisted && self.needs_parentheses(part.value) {
            ("(", ")")
        } else {
            ("", "")
        };
        let end = if part.form == Form::List {
            part.end
        } else {
            written.end
        };
        self.edits.extend([
            Edit::insert(written.start, format!("{before}{open}")),
            Edit::replace(written.end..end, format!("{close}{after}")),
        ]);
    }

    /// Replaces a device argument with the target's device, so that the helper makes its tensors there.
    fn replace_device(&mut self, part: &Part, device: &str) -> Result<(), Obstacle> {
        let mut written = range(part.value.span);
        if part.is_on_host() || part.passing == Passing::Owned || !is_passive(part.value) {
            return Err("it is given a device that may be meant to differ");
        }
        if part.passing == Passing::Borrowed {
            let layout = self.site.layout;
            written.start = layout.span(layout.at(written.start) - 1).start;
        }
        self.edits.push(Edit::replace(written, device));
        Ok(())
    }
}

/// A word for what an expression computes: the child that it calls last, or else what it starts from.
fn stem<'a>(site: &Site<'a, '_>, expr: &'a Expr) -> Option<&'a str> {
    match &expr.kind {
        ExprKind::Local(_) => Some(site.text(expr)),
        ExprKind::Field(_, name) => Some(name),
        ExprKind::Method(call) if call.name.starts_with("apply") => {
            stem(site, call.arguments.first()?)
        }
        ExprKind::Method(call) if site.text(&call.receiver) == "self" => Some(&call.name),
        _ => stem(site, site::operands(expr).first()?),
    }
}

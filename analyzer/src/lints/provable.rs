//! The lints that the macros run too.

use super::check::Check;
use super::{child_weight_read, missing_declaration, missing_shardable, unbridged_join};
use crate::program::{FnId, TypeId};
use crate::report::{Finding, Subject};
use crate::verdicts::Verdicts;

/// The findings on one type, each with the function that it is in.
pub(crate) fn run(verdicts: &Verdicts, id: TypeId) -> Vec<(Finding, Option<FnId>)> {
    let mut findings = Vec::new();
    for check in [
        missing_declaration::check,
        missing_shardable::check,
        unbridged_join::check,
        child_weight_read::check,
    ] {
        check(&mut Check::new(verdicts, id, &mut findings));
    }
    // A weight that meets nothing may be bridged by code that is out of sight.
    findings.retain(|(finding, _)| finding.subject != Subject::Code);
    findings
}

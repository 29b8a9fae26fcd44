//! What the user of an export must do, so that another program gives each number to the right card.

use shardable_planner::Plan;

/// Nothing if the order cannot matter.
pub fn remark(plan: &Plan) -> Option<String> {
    if let Some(variable) = plan.environment() {
        return Some(format!(
            "the GPUs have nvidia-smi's numbers, so run `export {variable}; unset CUDA_VISIBLE_DEVICES` first"
        ));
    }
    let gpus = plan.devices().iter();
    let mut budgets = gpus
        .filter(|usage| usage.device.gpu().is_some())
        .map(|usage| usage.budget);
    let first = budgets.next()?;
    budgets.any(|budget| budget != first).then(|| {
        "CUDA numbers the fastest GPU first; if the budgets are in nvidia-smi's order, \
         set CUDA_DEVICE_ORDER=PCI_BUS_ID"
            .into()
    })
}

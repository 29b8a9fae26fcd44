//! Turns sizes and memory budgets into a placement plan.

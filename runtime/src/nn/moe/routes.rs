//! Which row meets which expert, in the two ways that candle's kernels are told so.

use candle_core::{Result, Tensor, bail};

/// One row of a product's output.
#[derive(Clone, Copy, Debug)]
pub(super) struct Route {
    pub expert: usize,
    pub input_row: usize,
    pub output_row: usize,
}

/// The arguments of a kernel that choose the experts.
#[derive(Clone, Copy)]
pub(super) enum Choice<'a> {
    /// Those of `moe_gemm`. With gates, the input has a row for each route. Without, it has one for each token.
    Sorted {
        gates: &'a Option<Tensor>,
        output_rows: &'a Tensor,
        experts: &'a Tensor,
        top: usize,
    },
    /// That of `indexed_moe_forward`: the experts of each token.
    ByToken(&'a Tensor),
}

impl Choice<'_> {
    /// The routes of an input of so many rows, in the order of their experts. It waits for the GPU that chose them.
    pub fn routes(self, input_rows: usize, expert_count: usize) -> Result<Vec<Route>> {
        let read = |ids: &Tensor| ids.flatten_all()?.to_vec1::<u32>();
        let (experts, output_rows, share) = match self {
            Self::Sorted {
                gates,
                output_rows,
                experts,
                top,
            } => (
                read(experts)?,
                read(output_rows)?,
                if gates.is_some() { 1 } else { top },
            ),
            Self::ByToken(ids) => {
                let count = ids.elem_count();
                (
                    read(ids)?,
                    (0..count as u32).collect(),
                    count / input_rows.max(1),
                )
            }
        };
        let count = input_rows * share;
        if experts.len() != count || output_rows.len() != count {
            bail!(
                "an input of {input_rows} rows needs {count} choices of an expert, and there are {} for {} rows",
                experts.len(),
                output_rows.len()
            );
        }
        if let Some(gates) = self.gates().filter(|gates| gates.elem_count() != count) {
            bail!(
                "{count} choices of an expert need as many weights, and not {:?}",
                gates.dims()
            );
        }
        let mut is_taken = vec![false; count];
        let mut routes = Vec::with_capacity(count);
        for (expert, row) in experts.into_iter().zip(output_rows) {
            let (expert, output_row) = (expert as usize, row as usize);
            if expert >= expert_count {
                bail!("expert {expert} was chosen, and the weight has only {expert_count}");
            }
            if is_taken
                .get_mut(output_row)
                .is_none_or(|it| std::mem::replace(it, true))
            {
                bail!(
                    "the sorted token ids must name each of {count} rows once, and {row} is out of place"
                );
            }
            routes.push(Route {
                expert,
                input_row: output_row / share,
                output_row,
            });
        }
        routes.sort_by_key(|route| route.expert);
        Ok(routes)
    }

    /// What each row of the output is multiplied by.
    pub fn gates(&self) -> Option<&Tensor> {
        match self {
            Self::Sorted { gates, .. } => gates.as_ref(),
            Self::ByToken(_) => None,
        }
    }
}

//! The forms of a plan's output, and what to tell the user beside each.

use anyhow::{Result, bail};
use shardable_planner::{Bytes, Engine, Place, Plan};

use super::notes::{Kind, Notes};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// A memory bar and the units of each device
    #[default]
    Text,
    /// The versioned plan, which a Loader can replay
    Json,
    /// A picture
    Svg,
    /// A device_map for transformers
    #[value(alias = "device-map")]
    Transformers,
    /// The value of VLLM_PP_LAYER_PARTITION
    Vllm,
    /// Flags for llama.cpp
    #[value(name = "llama.cpp", alias = "llama-cpp", alias = "llamacpp")]
    LlamaCpp,
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Text | Self::Vllm | Self::LlamaCpp => "txt",
            Self::Json | Self::Transformers => "json",
            Self::Svg => "svg",
        }
    }

    /// The program whose rules the plan must follow.
    pub fn engine(self) -> Option<Engine> {
        match self {
            Self::Text | Self::Json | Self::Svg => None,
            Self::Transformers => Some(Engine::Transformers),
            Self::Vllm => Some(Engine::Vllm),
            Self::LlamaCpp => Some(Engine::LlamaCpp),
        }
    }

    /// Renders the plan. Anything that this format cannot express, such as the plan's notes, is added to `remarks`.
    /// `warnings` are those of the plan's notes that the user must act on.
    pub fn render(
        self,
        plan: &Plan,
        warnings: &[String],
        servers: &[String],
        remarks: &mut Notes,
    ) -> Result<String> {
        if self.engine().is_some() {
            remarks.extend(
                plan.speed()
                    .map(|speed| format!("estimated speed: {speed}")),
            );
            for note in plan.speed_notes().iter().chain(plan.notes()) {
                let kind = if warnings.contains(note) {
                    Kind::Warning
                } else {
                    Kind::Info
                };
                remarks.add(kind, [note.clone()]);
            }
            remarks.add(Kind::Numbering, super::order::remark(plan));
        }
        Ok(match self {
            Self::Text => format!("{plan}\n"),
            Self::Json => plan.to_json(),
            Self::Svg => plan.to_svg(),
            Self::Transformers => plan.to_transformers(),
            Self::Vllm => vllm(plan, remarks)?,
            Self::LlamaCpp => llama_cpp(plan, servers, remarks)?,
        })
    }
}

fn vllm(plan: &Plan, remarks: &mut Notes) -> Result<String> {
    let partition = plan.to_vllm()?;
    let ordinal = |place| match place {
        Place::Gpu(ordinal) => Some(ordinal),
        _ => None,
    };
    let mut ranks: Vec<usize> = plan
        .units()
        .iter()
        .filter_map(|unit| ordinal(unit.stored))
        .collect();
    ranks.dedup();
    // Rank `n` takes the `n`th GPU that vLLM sees.
    let given = plan
        .devices()
        .iter()
        .filter_map(|usage| ordinal(usage.device))
        .max();
    let visible = match given.is_some_and(|last| last >= ranks.len()) {
        true => {
            let ranks: Vec<_> = ranks.iter().map(usize::to_string).collect();
            format!("CUDA_VISIBLE_DEVICES={} ", ranks.join(","))
        }
        false => String::new(),
    };
    let order = (plan.environment()).map_or(String::new(), |variable| format!("{variable} "));
    let context = (plan.workload()).map_or(String::new(), |it| {
        format!(" --max-model-len {}", it.length())
    });
    remarks.push(format!(
        "run vLLM with {order}{visible}VLLM_PP_LAYER_PARTITION={partition} \
         and --pipeline-parallel-size {}{context}",
        ranks.len()
    ));
    Ok(partition + "\n")
}

fn llama_cpp(plan: &Plan, servers: &[String], remarks: &mut Notes) -> Result<String> {
    for (gpu, server) in servers.iter().enumerate() {
        // The flags are pasted into a shell.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let is_address = |(host, port): (&str, &str)| {
            host.starts_with(char::is_alphanumeric)
                && host.chars().all(is_plain)
                && port.parse::<u16>().is_ok()
        };
        if !server.split_once(':').is_some_and(is_address) {
            bail!(
                "{server:?} is not the address of an RPC server; write a host and a port, as in 127.0.0.1:50052"
            );
        }
        if servers[..gpu].contains(server) {
            bail!("`{server}` is listed twice; run one server for each GPU, on a port of its own");
        }
        if plan.device(Place::Gpu(gpu)).is_none() {
            bail!(
                "the RPC server `{server}` is GPU {gpu}, which has no budget; give the servers' budgets first"
            );
        }
    }
    for usage in plan.devices().iter().filter(|usage| usage.peak > 0) {
        let name = match usage.device {
            Place::Gpu(gpu) if gpu < servers.len() => format!("RPC server {}", servers[gpu]),
            Place::Gpu(gpu) => format!("local GPU {}", gpu - servers.len()),
            _ => "the local CPU".into(),
        };
        let mut remark = format!(
            "{name} holds {} of weights, {} of cache and {} of compute buffers",
            Bytes(usage.weights),
            Bytes(usage.retained),
            Bytes(usage.activations)
        );
        for (bytes, what) in [
            (usage.buffers, "for the projector"),
            (usage.headroom, "free for the CUDA context"),
        ] {
            if bytes > 0 {
                remark += &format!("; it keeps {} {what}", Bytes(bytes));
            }
        }
        remarks.push(remark);
    }
    Ok(match servers {
        [] => format!("{}\n", plan.to_llama_cpp()?),
        _ => format!("--rpc {} {}\n", servers.join(","), plan.to_llama_cpp()?),
    })
}

//! What `plan` says beside its output: as lines for a person, or as JSON for a program.

use serde::Serialize;
use serde_json::{Value, json};
use shardable_planner::{DoesNotFit, Remedy};

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Info,
    /// The model may fail unless the user acts on it.
    Warning,
    /// It tells how to make another program number the GPUs as the budgets do.
    Numbering,
}

#[derive(Serialize)]
struct Note {
    kind: Kind,
    text: String,
}

#[derive(Default)]
pub struct Notes(Vec<Note>);

impl Notes {
    pub fn add(&mut self, kind: Kind, texts: impl IntoIterator<Item = String>) {
        (self.0).extend(texts.into_iter().map(|text| Note { kind, text }));
    }

    pub fn push(&mut self, text: String) {
        self.extend([text]);
    }

    pub fn extend(&mut self, texts: impl IntoIterator<Item = String>) {
        self.add(Kind::Info, texts);
    }

    pub fn print(&self) {
        for note in &self.0 {
            eprintln!("note: {}", note.text);
        }
    }

    /// The whole answer as one object, with either the output or the error.
    pub fn to_json(&self, answer: &anyhow::Result<String>) -> Value {
        match answer {
            Ok(output) => json!({"output": output, "notes": self.0}),
            Err(error) => {
                let facts = super::does_not_fit(error).map(facts_as_json);
                let error = json!({"message": format!("{error:#}"), "does_not_fit": facts});
                json!({"error": error, "notes": self.0})
            }
        }
    }
}

fn facts_as_json(facts: &DoesNotFit) -> Value {
    json!({
        "cause": facts.cause(),
        "device": facts.device,
        "needs": facts.needs,
        "headroom": facts.headroom,
        "has": facts.has,
        "remedies": Vec::from_iter(facts.remedies.iter().map(remedy_as_json)),
    })
}

fn remedy_as_json(remedy: &Remedy) -> Value {
    let mut object = match remedy {
        Remedy::LargerGpus { gpus, bytes, .. } => {
            json!({"kind": "larger_gpus", "gpus": gpus, "bytes": bytes})
        }
        Remedy::MoreGpus { count, bytes, .. } => {
            json!({"kind": "more_gpus", "count": count, "bytes": bytes})
        }
        Remedy::MoreHostMemory { bytes, .. } => json!({"kind": "more_host_memory", "bytes": bytes}),
        Remedy::Offload {
            to,
            bytes,
            layers_on_cpu,
            ..
        } => {
            let layers = layers_on_cpu.map_or(0, |(moved, _)| moved);
            json!({"kind": "offload", "to": to, "bytes": bytes, "layers_on_cpu": layers})
        }
        Remedy::LessWork {
            smaller_batch,
            shorter_length,
            ..
        } => json!({
            "kind": "less_work",
            "batch": smaller_batch.map(|it| it.batch()),
            "length": shorter_length.map(|it| it.length()),
        }),
        Remedy::InChunks { tokens, .. } => json!({"kind": "in_chunks", "tokens": tokens}),
        Remedy::NoHeadroom => json!({"kind": "no_headroom"}),
        Remedy::NoDeviceMap => json!({"kind": "no_device_map"}),
        _ => json!({"kind": "other"}),
    };
    object["text"] = remedy.to_string().into();
    object
}

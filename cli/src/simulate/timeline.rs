//! Gathers the events of all processes into one trace, in the JSON format that Perfetto opens.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use shardable_checkpoint::write_atomic_with;
use tempfile::NamedTempFile;

pub struct Timeline {
    path: PathBuf,
    /// The processes append to this, one event a line.
    events: NamedTempFile,
}

impl Timeline {
    /// Fails now, and not after the run, if the file cannot be written.
    pub fn new(path: &Path) -> anyhow::Result<Self> {
        let path = std::path::absolute(path).context("`--timeline` needs the name of a file")?;
        let Some(folder) = path.parent().filter(|_| !path.is_dir()) else {
            bail!("{} is a folder; give `--timeline` a file", path.display());
        };
        let events = NamedTempFile::new_in(folder).with_context(|| {
            let folder = folder.display();
            format!("cannot write the timeline in {folder}; make that folder, or choose another")
        })?;
        Ok(Self { path, events })
    }

    pub fn events(&self) -> &Path {
        self.events.path()
    }

    /// Writes the trace. After a run with no events, such as a failed build, an earlier one is kept.
    pub fn finish(self) -> anyhow::Result<()> {
        let path = self.path.display().to_string();
        if self.events.as_file().metadata()?.len() == 0 {
            eprintln!("warning: no GPU did any work, so {path} is not written");
            return Ok(());
        }
        write_atomic_with(&self.path, |file| self.write(file))
            .with_context(|| format!("cannot write the timeline to {path}"))?;
        eprintln!("The timeline is in {path}. Open it with Perfetto.");
        Ok(())
    }

    fn write(&self, file: &mut File) -> std::io::Result<()> {
        let mut trace = BufWriter::new(file);
        write!(trace, r#"{{"traceEvents":["#)?;
        let events = BufReader::new(File::open(self.events())?).lines();
        for (index, event) in events.enumerate() {
            write!(trace, "{}\n{}", if index == 0 { "" } else { "," }, event?)?;
        }
        writeln!(trace, "\n]}}")?;
        trace.flush()
    }
}

//! The choice of virtual GPUs. The driver compiles this file too.

use crate::protocol::{BUILT_FOR, SETUP_VARIABLE};

/// The GPUs of a virtual machine, and how they behave.
///
/// ```
/// use shardable_simulator::{GIB, MIB, Setup};
///
/// let setup = Setup::new(&[24 * GIB; 4]).compute(true).overhead(400 * MIB);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Setup {
    pub(crate) capacities: Vec<u64>,
    pub(crate) computes: bool,
    pub(crate) overhead: u64,
    compute_caps: Vec<u32>,
    built_for: Option<u32>,
    buses: Vec<u32>,
    pub(crate) speeds: Vec<Speed>,
}

/// What a card reaches in a second.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Speed {
    pub card: String,
    /// Bytes of its own memory.
    pub memory: u64,
    /// Operations on 16-bit floats.
    pub arithmetic: u64,
    /// Bytes over its link, in each direction.
    pub link: u64,
}

impl Speed {
    fn encode(&self) -> String {
        let Self {
            card,
            memory,
            arithmetic,
            link,
        } = self;
        format!("{memory},{arithmetic},{link},{card}")
    }

    fn decode(text: &str) -> Option<Self> {
        let mut fields = text.splitn(4, ',');
        let mut rate = || fields.next()?.parse().ok();
        Some(Self {
            memory: rate()?,
            arithmetic: rate()?,
            link: rate()?,
            card: fields.next()?.to_owned(),
        })
    }
}

impl Setup {
    /// One GPU for each capacity, in bytes. Under `simulate`, every other choice starts as that
    /// command's flags make it.
    pub fn new(capacities: &[u64]) -> Self {
        Self {
            capacities: capacities.to_vec(),
            ..Self::of_command_line()
        }
    }

    /// Whether kernels do their work. If they do, every buffer takes its size in host memory.
    pub fn compute(mut self, computes: bool) -> Self {
        self.computes = computes;
        self
    }

    /// The bytes that each GPU loses at its first allocation, as a real one does to its kernels'
    /// code and to rounding. A probe of free memory before then does not show them.
    pub fn overhead(mut self, bytes: u64) -> Self {
        self.overhead = bytes;
        self
    }

    /// Each GPU's compute capability, such as 90 for 9.0. The last one also goes for any further
    /// GPUs. The default is the one that kernels count as [built for](Self::built_for).
    pub fn compute_caps(mut self, caps: &[u32]) -> Self {
        self.compute_caps = caps.to_vec();
        self
    }

    /// The `CUDA_COMPUTE_CAP` that kernels count as built for. The default is 80. Below that, there are none for bf16.
    pub fn built_for(mut self, cap: u32) -> Self {
        self.built_for = Some(cap);
        self
    }

    /// The PCI bus of each GPU, by which nvidia-smi would order them. By default GPU `n` is on bus `n + 1`.
    pub fn buses(mut self, buses: &[u32]) -> Self {
        self.buses = buses.to_vec();
        self
    }

    #[allow(dead_code, reason = "only the driver asks")]
    pub(crate) fn bus(&self, gpu: usize) -> u32 {
        self.buses.get(gpu).copied().unwrap_or(gpu as u32 + 1)
    }

    /// The last card also goes for any further GPUs.
    #[allow(dead_code, reason = "only the driver asks")]
    pub(crate) fn speed(&self, gpu: usize) -> Option<&Speed> {
        self.speeds.get(gpu).or(self.speeds.last())
    }

    #[allow(dead_code, reason = "only the driver asks")]
    pub(crate) fn is_timed(&self) -> bool {
        !self.speeds.is_empty()
    }

    pub(crate) fn kernels_cap(&self) -> u32 {
        self.built_for.unwrap_or(BUILT_FOR)
    }

    #[allow(dead_code, reason = "only the driver asks")]
    pub(crate) fn compute_cap(&self, gpu: usize) -> u32 {
        let caps = &self.compute_caps;
        *caps.get(gpu).or(caps.last()).unwrap_or(&self.kernels_cap())
    }

    pub(crate) fn of_command_line() -> Self {
        Self::decode(&std::env::var(SETUP_VARIABLE).unwrap_or_default())
    }

    /// Capacities, computing, overhead, the capabilities of GPUs and kernels, buses, and then each card:
    /// `1024,2048;true;0;80,90;80;2,1;900,100,25,RTX 4090`.
    pub(crate) fn encode(&self) -> String {
        fn list(numbers: &[impl ToString]) -> String {
            let texts: Vec<_> = numbers.iter().map(ToString::to_string).collect();
            texts.join(",")
        }
        let (capacities, caps) = (list(&self.capacities), list(&self.compute_caps));
        let speeds: Vec<_> = self.speeds.iter().map(Speed::encode).collect();
        format!(
            "{capacities};{};{};{caps};{};{};{}",
            self.computes,
            self.overhead,
            self.kernels_cap(),
            list(&self.buses),
            speeds.join(";")
        )
    }

    pub(crate) fn decode(text: &str) -> Self {
        fn list<T: std::str::FromStr>(text: &str) -> Vec<T> {
            text.split(',').map_while(|n| n.parse().ok()).collect()
        }
        let field = |index| text.split(';').nth(index).unwrap_or_default();
        Self {
            capacities: list(field(0)),
            computes: field(1) == "true",
            overhead: field(2).parse().unwrap_or(0),
            compute_caps: list(field(3)),
            built_for: field(4).parse().ok(),
            buses: list(field(5)),
            speeds: text.split(';').skip(6).map_while(Speed::decode).collect(),
        }
    }
}

//! In a crate with no annotations, a model is told what it lacks.

// error: [missing_declaration] at `Plain`
struct Plain {
    a: Linear,
}

impl Plain {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + x.apply(&self.a)?
    }
}

use candle_core::Device;
use shardable_tests::sparse::sparse_checkpoint;
use shardable_tests::speed::*;
fn main() {
    let a: Vec<String> = std::env::args().collect();
    let has = |w: &str| a.iter().any(|x| x == w);
    let name = a.iter().find(|x| x.starts_with("llama")).cloned().unwrap_or("llama-3.1-8b".into());
    let ck = sparse_checkpoint(&name);
    if has("offload") {
        let gpus = timed_machine("4xRTX A6000");
        for b in ["0=4GiB,cpu=64GiB", "0=8GiB,cpu=64GiB", "0=14GiB,cpu=64GiB", "2x4GiB,cpu=64GiB"] {
            let m = llama(ck.path(), b, |l| l);
            if has("plan") { println!("{}", m.plan()); }
            decode(&m, m.input_device(), 2).unwrap();
            for c in [1, 4] {
            let t = seconds(&gpus, || on_threads(c, || decode(&m, m.input_device(), 4)));
            let up = gpus.report().uploads().bytes as f64;
            println!("{b} clients {c}: {t:.3} upload {:.3} GB {:.3}", up / 1e9, t / (up / 25e9));
            }
        }
        return;
    }
    for n in [1, 4] {
        if n == 1 && has("four") { continue }
        let gpus = timed_machine("4xRTX A6000");
        let m = llama(ck.path(), &format!("{n}x44GiB"), |l| l);
        if has("plan") { println!("{}", m.plan()); }
        for (w, d) in [("input", m.input_device().clone()), ("own", Device::new_cuda(0).unwrap()), ("cpu", Device::Cpu)] {
            if w != "input" && (n == 1 || !has("all")) { continue }
            let t0 = std::time::Instant::now();
            if has("prompt") {
                let ids = tokens(8192, &d);
                let t = seconds(&gpus, || read_prompt(&m, &ids, 512, |_| Ok(())));
                println!("{n} {w} prompt {t:.4} launches {} uploads {} {:?}", gpus.report().gpu(1).launches, gpus.report().gpu(1).uploads, t0.elapsed());
            }
            if has("decode") {
                for c in [1, 8] {
                    let t = seconds(&gpus, || on_threads(c, || decode(&m, &d, 16)));
                    println!("{n} {w} clients {c} {:.3} tok/s {:?}", 16. * c as f64 / t, t0.elapsed());
                }
            }
        }
    }
}

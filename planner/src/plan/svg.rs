//! A plan as a picture: a bar for each device, to one scale, with its units beneath and its time beside.

use super::Plan;
use super::rows::Row;
use super::speed::{DeviceTime, duration};
use super::text::printable;
use crate::{Bytes, Place, Usage};

const WIDTH: f64 = 860.0;
const MARGIN: f64 = 20.0;
const BAR_LEFT: f64 = 84.0;
const BAR_WIDTH: f64 = 560.0;
/// The column of times, which is added on the right, and its longest bar.
const TIME_WIDTH: f64 = 240.0;
const TIME_BAR_WIDTH: f64 = 110.0;
const BAR_HEIGHT: f64 = 26.0;
const LINE: f64 = 17.0;
/// The characters of small text that fit between the bars' left edge and the right margin.
const LINE_CHARS: usize = 110;
/// One for each of [`Usage::parts`], from a palette that colour-blind readers can tell apart.
const COLOURS: [&str; 7] = [
    "#0072b2", "#56b4e9", "#cc79a7", "#f0e442", "#009e73", "#e69f00", "#d55e00",
];

fn escape(text: &str) -> String {
    let text = printable(text).replace('&', "&amp;");
    text.replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// Elements so far, and the top of the next row.
struct Canvas {
    body: String,
    y: f64,
}

impl Canvas {
    fn text(&mut self, x: f64, below: f64, style: &str, text: &str) {
        let (y, text) = (self.y + below, escape(text));
        self.body += &format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {style}>{text}</text>\n");
    }

    fn rect(&mut self, x: f64, (width, height): (f64, f64), fill: &str, tooltip: &str) {
        let (y, tooltip) = (self.y, escape(tooltip));
        self.body += &format!(
            "<rect x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{height:.1}\" \
             fill=\"{fill}\"><title>{tooltip}</title></rect>\n"
        );
    }

    /// Small text, wrapped between its items.
    fn small(&mut self, x: f64, items: impl Iterator<Item = String>, separator: &str) {
        let mut lines: Vec<String> = Vec::new();
        for item in items {
            match lines.last_mut() {
                Some(line) if line.len() + item.len() < LINE_CHARS => {
                    *line += &format!("{separator}{item}")
                }
                _ => lines.push(item),
            }
        }
        for line in lines {
            self.text(x, 13.0, "font-size=\"12\" fill=\"#57606a\"", &line);
            self.y += LINE;
        }
    }
}

impl Plan {
    /// The plan as a self-contained SVG picture.
    pub fn to_svg(&self) -> String {
        let mut canvas = Canvas {
            body: String::new(),
            y: MARGIN,
        };
        canvas.text(
            MARGIN,
            14.0,
            "font-size=\"16\" font-weight=\"bold\"",
            &self.title(),
        );
        if let Some(speed) = self.speed() {
            canvas.y += LINE + 4.0;
            canvas.text(MARGIN, 14.0, "", &format!("Estimated speed: {speed}"));
            canvas.text(WIDTH, 14.0, "", "Estimated time");
        }
        canvas.y += 34.0;
        // GPUs share a scale. A host tier is often far larger, and is then drawn to its own.
        let gpus = self
            .devices
            .iter()
            .filter(|device| device.device.gpu().is_some());
        let largest_gpu = gpus.map(|device| device.budget).max().unwrap_or(0);
        for device in &self.devices {
            self.draw_device(&mut canvas, device, largest_gpu.max(device.budget).max(1));
        }
        let mut x = BAR_LEFT;
        for (part, (name, colour)) in self.part_names().into_iter().zip(COLOURS).enumerate() {
            if self.devices.iter().any(|device| device.parts()[part] > 0) {
                canvas.rect(x, (12.0, 12.0), colour, name);
                canvas.text(x + 17.0, 10.5, "font-size=\"12\"", name);
                x += 38.0 + 6.5 * name.len() as f64;
            }
        }
        canvas.y += LINE + 4.0;
        for note in self.speed_notes().iter().chain(&self.notes) {
            canvas.small(BAR_LEFT, note.split(' ').map(str::to_owned), " ");
        }
        let (body, height) = (canvas.body, canvas.y + MARGIN / 2.0);
        let width = WIDTH + self.speed().map_or(0.0, |_| TIME_WIDTH);
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\" role=\"img\" font-family=\"sans-serif\" \
             font-size=\"14\" fill=\"#1f2328\">\n<title>{}</title>\n\
             <rect width=\"100%\" height=\"100%\" rx=\"6\" fill=\"#ffffff\"/>\n{body}</svg>\n",
            escape(&self.title())
        )
    }

    /// Two bars, each to the scale of the device that takes longest.
    fn draw_time(&self, canvas: &mut Canvas, time: &DeviceTime) {
        let (top, height) = (canvas.y, BAR_HEIGHT / 2.0);
        let seconds = |time: &DeviceTime| [time.prefill_seconds, time.decode_seconds];
        for (row, (name, colour)) in [("prompt", "#8c959f"), ("each token", "#424a53")]
            .into_iter()
            .enumerate()
        {
            let all = self.estimate.times.iter().map(|time| seconds(time)[row]);
            let (own, longest) = (seconds(time)[row], all.fold(f64::MIN_POSITIVE, f64::max));
            let (width, label) = (
                own / longest * TIME_BAR_WIDTH,
                format!("{name} {}", duration(own)),
            );
            if own > 0.0 {
                canvas.rect(WIDTH, (width, height - 1.0), colour, &label);
                canvas.text(WIDTH + width + 6.0, 10.5, "font-size=\"12\"", &label);
            }
            canvas.y += height;
        }
        canvas.y = top;
    }

    fn draw_device(&self, canvas: &mut Canvas, device: &Usage, full: u64) {
        let width = |bytes: u64| bytes as f64 / full as f64 * BAR_WIDTH;
        canvas.text(
            MARGIN,
            18.0,
            "font-weight=\"bold\"",
            &device.device.to_string(),
        );
        let budget = format!("budget {}", Bytes(device.budget));
        canvas.rect(
            BAR_LEFT,
            (width(device.budget), BAR_HEIGHT),
            "#e6e9ed",
            &budget,
        );
        let mut x = BAR_LEFT;
        for ((name, bytes), colour) in self.part_names().iter().zip(device.parts()).zip(COLOURS) {
            if bytes > 0 {
                let tooltip = format!("{name} {}", Bytes(bytes));
                canvas.rect(x, (width(bytes), BAR_HEIGHT), colour, &tooltip);
                x += width(bytes);
            }
        }
        let total = match device.unlimited {
            true => Bytes(device.peak).to_string(),
            false => format!("{} of {}", Bytes(device.peak), Bytes(device.budget)),
        };
        canvas.text(BAR_LEFT + BAR_WIDTH + 12.0, 18.0, "", &total);
        let time = self.time_on(device.device);
        time.inspect(|time| self.draw_time(canvas, time));
        canvas.y += BAR_HEIGHT + 2.0;
        canvas.small(
            BAR_LEFT,
            time.and_then(|time| time.card.clone()).into_iter(),
            "",
        );
        let label = |row: Row| match row.executes {
            gpu @ Place::Gpu(_) if gpu != device.device => format!("{} (to {gpu})", row.label),
            _ => row.label,
        };
        canvas.small(BAR_LEFT, self.rows_on(device.device).map(label), ", ");
        canvas.y += 12.0;
    }
}

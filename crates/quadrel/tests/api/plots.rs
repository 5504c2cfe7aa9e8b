//! Plots, read back with an XML parser.

use proptest::prelude::*;
use quadrel::prelude::*;
use quadrel::{History, Logs, Plot};
use roxmltree::{Document, Node};

use crate::support::{assert_mentions, classification, classifier, device, seeded};

/// A text or a rectangle, in the coordinates of the page.
#[derive(Debug)]
struct Mark {
    text: String,
    fill: String,
    corner: [f64; 2],
    size: [f64; 2],
}

impl Mark {
    fn of(node: Node<'_, '_>) -> Self {
        let number = |name| node.attribute(name).map_or(0.0, |text| text.parse::<f64>().unwrap());
        let mut corner = ["x", "y"].map(number);
        for shift in node.ancestors().filter_map(|it| it.attribute("transform")) {
            let shift = shift.trim_matches(|c: char| c.is_alphabetic() || "()".contains(c)).split(' ');
            corner.iter_mut().zip(shift).for_each(|(at, by)| *at += by.parse::<f64>().unwrap());
        }
        let [text, fill] = [node.text(), node.attribute("fill")].map(|it| it.unwrap_or_default().into());
        Self { text, fill, corner, size: ["width", "height"].map(number) }
    }

    fn holds(&self, other: &Self) -> bool {
        (0..2).all(|axis| {
            let start = other.corner[axis] - self.corner[axis];
            start > -0.2 && start + other.size[axis] < self.size[axis] + 0.2
        })
    }

    fn avoids(&self, other: &Self) -> bool {
        let before = |a: &Self, b: &Self, axis: usize| a.corner[axis] + a.size[axis] <= b.corner[axis];
        (0..2).any(|axis| before(self, other, axis) || before(other, self, axis))
    }
}

struct Page {
    texts: Vec<Mark>,
    /// The page, and then each box before those inside it.
    rects: Vec<Mark>,
}

impl Page {
    /// Checks that it is well-formed, that all is on the page, and that boxes do not overlap unless they nest.
    #[track_caller]
    fn of(plot: &Plot) -> Self {
        let svg = plot.to_string();
        let document = Document::parse(&svg).unwrap();
        let mut attributes = document.descendants().flat_map(|node| node.attributes());
        assert!(attributes.all(|it| !it.value().contains("NaN") && !it.value().contains("inf")));
        let marks = |tag| document.descendants().filter(|it| it.has_tag_name(tag)).map(Mark::of).collect();
        let page = Self { texts: marks("text"), rects: marks("rect") };
        for mark in page.texts.iter().chain(&page.rects) {
            assert!(page.rects[0].holds(mark), "{mark:?} is off the page");
        }
        for (index, later) in page.rects.iter().enumerate() {
            assert!(page.rects[..index].iter().all(|it| it.holds(later) || it.avoids(later)), "{later:?}");
        }
        page
    }

    fn texts(&self) -> Vec<&str> {
        self.texts.iter().map(|mark| &*mark.text).collect()
    }

    /// For each place where this text is, the boxes around it from the innermost.
    fn around(&self, text: &str) -> Vec<Vec<&Mark>> {
        let places = self.texts.iter().filter(|mark| mark.text == text);
        places.map(|mark| self.rects[1..].iter().rev().filter(|rect| rect.holds(mark)).collect()).collect()
    }

    fn middle(&self, text: &str) -> [f64; 2] {
        let card = self.around(text)[0][0];
        [0, 1].map(|axis| card.corner[axis] + card.size[axis] / 2.0)
    }
}

fn losses(losses: impl IntoIterator<Item = f32>) -> History {
    let mut history = History::default();
    for loss in losses {
        history.epochs.push(Logs::default());
        history.epochs.last_mut().unwrap().loss = loss;
    }
    history
}

#[test]
fn a_history_has_a_panel_for_each_figure() -> Result<()> {
    let device = device();
    let (x, y) = classification(64, &device);
    let history =
        classifier(0, &device)?.fit(&x, &y).epochs(12).validation_split(0.25).verbose(false).run()?;
    let page = Page::of(&history.plot());
    let count = |text| page.texts().iter().filter(|&&it| it == text).count();
    assert_eq!(["loss", "accuracy", "training", "validation", "val_loss"].map(count), [1, 1, 2, 2, 0]);
    Ok(())
}

#[test]
fn ticks_are_round_whatever_the_values() {
    let cases: [(&[f32], &str); 9] = [
        (&[0.93, 0.4, 0.21], "0.2 0.4 0.6 0.8 1.0 1 2 3"),
        (&[], "0 0.2 0.4 0.6 0.8 1.0 1"),
        (&[2.0], "1.8 1.9 2.0 2.1 2.2 1"),
        (&[0.0, 0.0], "-1.0 -0.5 0 0.5 1.0 1 2"),
        (&[f32::NAN], "0 0.2 0.4 0.6 0.8 1.0 1"),
        (&[3.0, f32::INFINITY, 7.0, f32::NEG_INFINITY, f32::NAN, -1.0], "-2 0 2 4 6 8 1 2 3 4 5 6"),
        (&[2e-7, 4e-7], "2.0e-7 2.5e-7 3.0e-7 3.5e-7 4.0e-7 1 2"),
        (&[0.02, 900.0], "0.01 0.1 1 10 100 1000 1 2"),
        (&[f32::MIN, f32::MAX], "-4e38 -2e38 0 2e38 4e38 1 2"),
    ];
    for (values, want) in cases {
        let page = Page::of(&losses(values.iter().copied()).plot());
        let ticks: Vec<_> = page.texts().into_iter().filter(|text| text.parse::<f64>().is_ok()).collect();
        assert_eq!(ticks.join(" "), want);
        assert_eq!(page.texts().contains(&"× not finite"), values.iter().any(|value| !value.is_finite()));
    }
}

#[test]
fn a_resumed_run_keeps_its_epoch_numbers() {
    let mut history = losses([0.5, 0.4, 0.3]);
    history.initial_epoch = 20;
    assert!(Page::of(&history.plot()).texts().windows(3).any(|ticks| ticks == ["21", "22", "23"]));
}

#[test]
fn a_long_history_stays_small_and_keeps_its_spike() {
    let loss = |epoch: i32| if epoch == 31_415 { 5.0 } else { 1.0 + (epoch as f32).sin() / 10.0 };
    let plot = losses((0..50_000).map(loss)).plot();
    assert!(Page::of(&plot).texts().contains(&"50000") && plot.to_string().len() < 16_000);
    assert!(plot.to_string().contains("L226.2 0.0L"), "the spike touches the top");
}

#[derive(Module)]
struct Gated {
    gate: Dense,
    body: Layer,
}

impl Forward for Gated {
    fn forward(&self, call: &mut Call) -> Result<Outputs> {
        let [x] = call.inputs()?;
        Ok((call.apply(&self.gate, x)? * call.apply(&self.body, x)?).into())
    }
}

#[test]
fn nesting_and_sharing_are_visible() -> Result<()> {
    let device = device();
    let twin = Dense::new(8).named("twin");
    let tower = Sequential::on(&device).named("tower").add(Dense::new(4).named("inner")).add(&twin);
    let gated = Gated { gate: Dense::new(1), body: Dense::new(5).named("body") };
    let model = Model::functional(&device, |g| {
        let (sequence, vector) = (g.input([7, 3]), g.input([4]));
        let memory = sequence.apply(Bidirectional::new(GRU::new(2).return_state(true)));
        let joined = g.group([memory.get(0).apply(&tower), vector.apply(&twin), memory.get(2)]);
        g.group([joined.apply(Concatenate::new()).apply(gated), memory.get(1)])
    })?;
    let page = Page::of(&model.plot()?);

    let (twins, inner) = (page.around("twin"), &page.around("inner")[0]);
    assert_eq!([twins[0].len(), twins[1].len(), page.around("shared #1").len()], [2, 1, 2]);
    assert!(twins[0][0].fill == twins[1][0].fill && twins[0][0].fill != inner[0].fill);
    assert!(inner[1].holds(page.around("tower")[0][0]));
    assert!(page.around("body")[0][1].holds(page.around("gate")[0][0]));
    for text in ["input 1", "f32[None, 7, 3]", "output 1", "Gated", "[None, 18]", "2: [None, 2]", "40 params"]
    {
        assert!(page.texts().contains(&text), "{text}");
    }
    Ok(())
}

#[test]
fn a_deep_residual_network_is_one_straight_column() -> Result<()> {
    let model = Model::functional(&device(), |g| {
        (0..50).fold(g.input([2]), |x, block| {
            let body = x.apply(Dense::new(2)).apply(BatchNormalization::new()).apply(Relu);
            body + if block % 10 == 2 { x.apply(Dense::new(2)) } else { x }
        })
    })?;
    let page = Page::of(&model.plot()?);
    assert!(page.rects.len() > 200 && page.rects[0].size[0] < 900.0, "{:?}", page.rects[0]);
    assert_eq!(page.middle("input")[0], page.middle("output")[0]);
    Ok(())
}

#[test]
fn branches_are_ordered_so_that_they_do_not_cross() -> Result<()> {
    let model = Model::functional(&device(), |g| {
        let [a, b, c] = ["a", "b", "c"].map(|name| g.input([2]).apply(Relu.named(name)));
        g.group([(a + c).apply(Relu.named("ac")), b.apply(Relu).apply(Relu.named("bb"))])
    })?;
    let page = Page::of(&model.plot()?);
    let [a, b, c] = ["a", "b", "c"].map(|name| page.middle(name)[0]);
    assert_eq!(b < a, b < c, "`b` is not between the two that join");
    Ok(())
}

#[test]
fn names_stay_text() -> Result<()> {
    let (device, long) = (device(), "長".repeat(200));
    let names = ["</text><script>alert(\"&amp;\")</script>", "nul\0]]>\u{ffff}", &long];
    let model =
        names.iter().fold(Sequential::on(&device).named("<a>"), |model, name| model.add(Relu.named(name)));
    let plot = model.plot()?;
    let page = Page::of(&plot);
    assert!([names[0], "nul\u{fffd}]]>\u{fffd}", "<a>"].iter().all(|name| page.texts().contains(name)));
    assert!(page.rects[0].size[0] < 600.0 && plot.to_string().contains(&long));
    Ok(())
}

#[test]
fn unusual_models_plot_or_say_why_not() -> Result<()> {
    let device = device();
    Page::of(&Sequential::on(&device).add(Sequential::on(&device)).plot()?);
    Page::of(&Model::new(Relu, &device).plot()?);
    let mut model = Sequential::on(&device).input([3]).add(Dense::new(2));
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("model.svg");
    model.plot()?.save(&path)?;
    assert_eq!(std::fs::read_to_string(&path).unwrap(), model.plot()?.to_string());
    assert_mentions(model.plot()?.save(path.join("below_a_file.svg")), &["save", "below_a_file.svg"]);
    model.dispose()?;
    assert_mentions(model.plot(), &["plot", "disposed"]);
    assert_mentions(Sequential::on(&device).input([3]).add(Dense::new(0)).plot(), &["units"]);
    Ok(())
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn no_two_boxes_of_a_random_graph_overlap(nodes in prop::collection::vec(any::<[u8; 3]>(), 1..25)) {
        let device = device();
        let split = Model::functional(&device, |g| {
            let [a, b] = [g.input([1]), g.input([1])];
            g.group([b.apply(Relu), a + b, a])
        })?;
        let model = Model::functional(&device, |g| {
            let mut symbols = vec![g.input([1]), g.input([1])];
            for [kind, a, b] in nodes.iter().map(|node| node.map(usize::from)) {
                let [a, b] = [a, b].map(|index| symbols[index % symbols.len()]);
                symbols.push(match kind % 5 {
                    0 => g.group([a, b]).apply(&split).get(kind % 3),
                    1 | 2 => a.apply(Relu),
                    _ => a + b,
                });
            }
            g.group(symbols.into_iter().rev().take(4))
        })?;
        Page::of(&model.plot()?);
    }
}

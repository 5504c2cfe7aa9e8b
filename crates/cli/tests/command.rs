//! Runs the binary as a user would.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use quadrel::formats::npy;
use quadrel::prelude::*;
use tempfile::TempDir;

/// A folder to work in.
struct Desk(TempDir, Device);

impl Desk {
    fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir()?, Device::new(Cpu::default())))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_quadrel"));
        command.args(line.split(' ')).current_dir(self.0.path()).env_remove("QUADREL_BACKEND");
        command
    }

    /// Standard output and standard error.
    #[track_caller]
    fn run(&self, line: &str, status: i32) -> [String; 2] {
        let Output { status: ended, stdout, stderr } = self.command(line).output().unwrap();
        let streams = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(ended.code(), Some(status), "{line}: {streams:?}");
        streams
    }

    #[track_caller]
    fn fails(&self, line: &str, parts: &[&str]) {
        let [out, message] = self.run(line, 1);
        assert!(
            out.is_empty() && parts.iter().all(|part| message.contains(part)),
            "{message:?} lacks one of {parts:?}"
        );
    }

    fn save(&self, name: &str, tensor: &Tensor) -> Result<()> {
        npy::save(self.path(name), &Array::from_tensor(tensor)?)
    }

    fn weights(&self, name: &str) -> Result<Vec<Vec<f32>>> {
        weights(&Model::load(self.path(name), &self.1)?)
    }

    /// Saves a model of two inputs and three classes as `m.keras`.
    fn classifier(&self, loss: impl Loss) -> Result<Sequential> {
        let mut model =
            Sequential::on(&self.1).seeded(1).input([2]).add(Dense::new(3).activation(Softmax).named("=p"));
        model.compile(Adam::new(0.1), loss)?;
        model.save(self.path("m.keras")).map(|()| model)
    }
}

fn weights(model: &Model) -> Result<Vec<Vec<f32>>> {
    model.get_weights()?.iter().map(Tensor::to_vec).collect()
}

/// The numbers below the header.
fn numbers(csv: &str) -> Vec<f32> {
    csv.lines().skip(1).flat_map(|row| row.split(',')).filter_map(|cell| cell.parse().ok()).collect()
}

const FLOWERS: &str = "id,length,width,kind\n1,0.5,2,rose\n2,1.5,-1,iris\n3,3,0.25,lily\n4,1,1,iris\n";

fn flowers(device: &Device) -> (Tensor, Tensor) {
    (
        Tensor::new([[0.5, 2.0], [1.5, -1.0], [3.0, 0.25], [1.0, 1.0]], device),
        Tensor::new([2, 0, 1, 0], device),
    )
}

#[test]
fn it_predicts_and_fits_several_inputs_and_outputs_from_npy() -> Result<()> {
    let desk = Desk::new()?;
    let mut model = Model::functional(&desk.1, |g| {
        let (x, words) = (g.input([3]), g.input_of([2], DType::I32));
        let sum = x + words.apply(Embedding::new(5, 3)).apply(GlobalAveragePooling1D::new());
        g.group([sum.apply(Dense::new(2)), sum.apply(Dense::new(1))])
    })?;
    model.compile(RMSprop::new(0.1), MeanSquaredError::new())?;
    model.save(desk.path("m.keras"))?;
    let rng = Rng::new(0, &desk.1)?;
    let (x, y) = ([rng.normal([5, 3]), rng.integers([5, 2], 5)], [rng.normal([5, 2]), rng.normal([5])]);
    // Whole floats do for integers.
    for (name, tensor) in
        [("a.npy", &x[0]), ("b.npy", &x[1].cast(DType::F32)), ("s.npy", &y[0]), ("t.npy", &y[1])]
    {
        desk.save(name, tensor)?;
    }

    desk.run("predict m.keras --input a.npy --input b.npy --output out --backend cpu", 0);
    for (index, output) in model.predict_all(&x)?.iter().enumerate() {
        assert_eq!(
            npy::load(desk.path(&format!("out/y{index}.npy")))?.as_slice::<f32>()?,
            output.to_vec::<f32>()?
        );
    }
    let data = "--input a.npy --input b.npy --target s.npy --target t.npy";
    desk.run(&format!("fit m.keras {data} --epochs 2 --batch-size 3 --no-shuffle --output new.keras"), 0);
    model.fit(&x, &y).epochs(2).batch_size(3).shuffle(false).verbose(false).run()?;
    assert_eq!(desk.weights("new.keras")?, weights(&model)?);

    desk.fails("predict m.keras --input a.npy", &["2 inputs"]);
    desk.fails("predict m.keras --input s.npy --input b.npy", &["s.npy", "[5, 2]", "[None, 3]"]);
    desk.fails(
        "fit m.keras --input a.npy --input b.npy --target s.npy --output new.keras",
        &["--target", "2, not 1"],
    );
    Ok(())
}

#[test]
fn a_spreadsheet_gives_the_clean_file_s_result_or_says_what_is_wrong() -> Result<()> {
    let desk = Desk::new()?;
    let expected = desk
        .classifier(SparseCategoricalCrossentropy::new())?
        .predict(flowers(&desk.1).0)?
        .to_vec::<f32>()?;
    let predict = "predict m.keras --input d.csv --target kind --exclude id";
    let german = format!(
        "\u{feff}Blumen\r\n\r\n{}",
        FLOWERS.replace(',', ";").replace('.', ",").replace('\n', "\r\n")
    );
    let headless = FLOWERS.split_once('\n').unwrap().1;
    for (text, line) in [
        (FLOWERS, predict),
        (&german, &format!("{predict} --decimal-comma")),
        (headless, "predict m.keras --input d.csv --no-header --features 2,3"),
    ] {
        fs::write(desk.path("d.csv"), text)?;
        let [csv, _] = desk.run(line, 0);
        assert!(csv.starts_with("'=p_0,'=p_1,'=p_2\n"), "{csv}");
        assert_eq!(numbers(&csv), expected);
    }

    fs::write(desk.path("d.csv"), german)?;
    desk.fails(predict, &["d.csv", "row 4", "\"length\"", "--decimal-comma"]);
    fs::write(desk.path("d.csv"), FLOWERS.replace("-1", ""))?;
    desk.fails(predict, &["row 3", "\"width\"", "--missing"]);
    fs::write(desk.path("d.csv"), format!("{FLOWERS}Total,6,2.25,\n"))?;
    desk.fails(predict, &["row 6", "totals"]);
    desk.fails("predict m.keras --input d.csv", &["4 input columns", "--target"]);
    Ok(())
}

#[test]
fn a_column_of_names_trains_either_kind_of_loss() -> Result<()> {
    let desk = Desk::new()?;
    let (x, y) = flowers(&desk.1);
    let fit =
        "fit m.keras --input d.csv --target kind --exclude id --epochs 3 --no-shuffle --output new.keras";
    fs::write(desk.path("d.csv"), FLOWERS)?;
    let check = |mut model: Sequential, y: &Tensor| {
        assert!(desk.run(fit, 0)[1].contains(r#"0 is "iris", 1 is "lily", 2 is "rose""#));
        model.fit(&x, y).epochs(3).shuffle(false).verbose(false).run()?;
        assert_eq!(desk.weights("new.keras")?, weights(&model)?);
        Ok::<_, Error>(())
    };
    check(desk.classifier(SparseCategoricalCrossentropy::new())?, &y)?;
    check(desk.classifier(CategoricalCrossentropy::new())?, &y.one_hot(3))?;

    fs::write(desk.path("d.csv"), format!("{FLOWERS}5,1,1,rse\n"))?;
    desk.fails(fit, &["row 6", "\"kind\"", "\"rse\""]);
    fs::write(desk.path("d.csv"), FLOWERS.replace("lily", "rose"))?;
    desk.fails(fit, &["2 classes", "--vocabulary"]);
    fs::write(desk.path("d.csv"), "id,a,b,kind\n1,2,3,0\n1,2,3,7\n")?;
    desk.fails(fit, &["\"kind\"", "row 2", "7 is not a class"]);
    Ok(())
}

/// A bitmap of one pixel.
fn pixel([red, green, blue]: [u8; 3]) -> Vec<u8> {
    let header = [58, 0, 54, 40, 1, 1, 1 | 24 << 16, 0, 4, 0, 0, 0, 0].map(u32::to_le_bytes);
    [b"BM", header.as_flattened(), &[blue, green, red, 0]].concat()
}

#[test]
fn photos_are_resized_and_scaled_and_their_folders_are_classes() -> Result<()> {
    let desk = Desk::new()?;
    let colours = Sequential::on(&desk.1).seeded(1).input([4, 6, 3]).add(GlobalAveragePooling2D::new());
    colours.save(desk.path("colours.keras"))?;
    for (folder, colour) in [("=pets/cat", [255, 51, 0]), ("=pets/dog", [0, 0, 255])] {
        fs::create_dir_all(desk.path(folder))?;
        fs::write(desk.path(folder).join("photo.bmp"), pixel(colour))?;
    }

    let [csv, note] = desk.run("predict colours.keras --input =pets", 0);
    assert!(note.contains("--pixels") && csv.lines().nth(1).unwrap().starts_with("'=pets"), "{csv}");
    for (pixels, expected) in
        [("0..255", [255.0, 51.0, 0.0]), ("-1..1", [1.0, -0.6, -1.0]), ("caffe", [-103.939, -65.779, 131.32])]
    {
        let [csv, _] =
            desk.run(&format!("predict colours.keras --input =pets/cat/photo.bmp --pixels {pixels}"), 0);
        assert!(
            numbers(&csv).len() == 3 && numbers(&csv).iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-3),
            "{csv}"
        );
    }

    colours.add(Dense::new(1).activation(Sigmoid)).save(desk.path("m.keras"))?;
    let fit = "fit m.keras --input =pets --pixels 0..1 --epochs 30 --output new.keras";
    desk.fails(fit, &["--loss"]);
    desk.run(&format!("{fit} --loss binary_crossentropy --learning-rate 0.2"), 0);
    let dogs = numbers(&desk.run("predict new.keras --input =pets --pixels 0..1", 0)[0]);
    assert!(dogs[0] < 0.1 && dogs[1] > 0.9, "{dogs:?}");
    Ok(())
}

#[test]
fn it_converts_by_the_extension_and_summarizes() -> Result<()> {
    let desk = Desk::new()?;
    let model = desk.classifier(MeanSquaredError::new())?;
    for line in
        ["convert m.keras web.json", "convert web.json back.keras", "convert back.keras m.safetensors"]
    {
        desk.run(line, 0);
    }
    assert_eq!(desk.weights("back.keras")?, weights(&model)?);
    assert!(desk.run("summary web.json", 0)[0].contains("Total params: 9"));
    assert!(desk.run("devices", 0)[0].starts_with("cpu\t"));

    desk.fails("convert m.keras m.onnx", &["m.onnx", ".keras"]);
    desk.fails("summary absent.keras", &["absent.keras"]);
    for line in ["summary", "bench m.keras --batch 0", "predict m.keras --input x.npy --backend tpu", "train"]
    {
        desk.run(line, 2);
    }
    Ok(())
}

#[test]
fn bench_makes_indices_and_labels_that_the_model_takes() -> Result<()> {
    let desk = Desk::new()?;
    let mut model = Model::functional(&desk.1, |g| {
        let (tokens, places) = (g.input([6]), g.input_of([6], DType::I32));
        let sum = tokens.apply(Embedding::new(50, 4))
            + tokens.apply(Embedding::new(9, 4))
            + places.apply(Embedding::new(3, 4));
        sum.apply(Dense::new(2).activation(Softmax))
    })?;
    model.compile(Adam::default(), SparseCategoricalCrossentropy::new())?;
    model.save(desk.path("m.keras"))?;
    for train in ["", " --train"] {
        let [json, _] = desk.run(&format!("bench m.keras --batch 16 --seconds 0 --json{train}"), 0);
        assert!(serde_json::from_str::<serde_json::Value>(&json).unwrap()["median_ms"].as_f64() > Some(0.0));
    }
    assert!(desk.run("bench m.keras --batch 2 --seconds 0 --profile", 0)[0].contains("gather"));
    assert!(
        desk.run("bench m.keras --batch 2 --seconds 0 --threads 3 --simd baseline", 0)[0]
            .contains("3 threads")
    );
    desk.fails("bench m.keras --batch 2 --threads 0", &["threads", "got 0"]);
    Ok(())
}

#[test]
fn a_closed_pipe_is_no_error() -> Result<()> {
    let desk = Desk::new()?;
    desk.classifier(MeanSquaredError::new())?;
    desk.save("x.npy", &Tensor::ones([50_000, 2], &desk.1))?;
    let mut child = desk
        .command("predict m.keras --input x.npy")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    drop(child.stdout.take());
    let output = child.wait_with_output()?;
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    Ok(())
}

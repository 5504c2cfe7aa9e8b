// Opens exported models in TF.js, and compares what they predict, before and after training, with each case's answers.
// Its arguments are pairs of folders: a case, and the export of its model.

import console from "node:console";
import { existsSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import process from "node:process";

import * as tf from "@tensorflow/tfjs";

/** @typedef {{ atol: number, rtol: number }} Tolerance */
/** @typedef {{ tolerance: Tolerance, fit?: { epochs: number, batch_size: number } }} Case */

/** @param {Uint8Array} bytes */
const aligned = (bytes) => new Uint8Array(bytes).buffer;

/**
 * `x0.npy`, `x1.npy` and so on, which hold `<f4` or `<i4` in C order.
 * @param {string} folder
 * @param {string} prefix
 */
function arrays(folder, prefix) {
  /** @type {tf.Tensor[]} */
  const tensors = [];
  for (let path; existsSync((path = join(folder, `${prefix}${tensors.length}.npy`))); ) {
    const file = readFileSync(path);
    const start = 10 + file.readUInt16LE(8);
    const header = file.toString("latin1", 10, start);
    const shape = header.split("(")[1].split(")")[0].match(/\d+/g)?.map(Number);
    const data = aligned(file.subarray(start));
    tensors.push(tf.tensor(header.includes("<i4") ? new Int32Array(data) : new Float32Array(data), shape));
  }
  return tensors;
}

/** @param {string} folder */
function open(folder) {
  const file = JSON.parse(readFileSync(join(folder, "model.json"), "utf8"));
  /** @param {tf.io.WeightsManifestConfig} manifest @returns {Promise<[tf.io.WeightsManifestEntry[], ArrayBuffer[]]>} */
  const shards = async (manifest) => [
    manifest.flatMap((group) => group.weights),
    manifest.flatMap((group) => group.paths).map((path) => aligned(readFileSync(join(folder, path)))),
  ];
  return tf.loadLayersModel({ load: () => tf.io.getModelArtifactsForJSON(file, shards) });
}

/**
 * @param {tf.Tensor | tf.Tensor[]} outputs
 * @param {tf.Tensor[]} answers
 * @param {Tolerance} tolerance
 * @param {string} what
 */
function compare(outputs, answers, { atol, rtol }, what) {
  const all = [outputs].flat();
  const isClose = (/** @type {tf.Tensor} */ got, /** @type {number} */ index) => {
    const wanted = answers[index].dataSync();
    const fits = (/** @type {number} */ value, /** @type {number} */ at) =>
      Math.abs(value - wanted[at]) <= atol + rtol * Math.abs(wanted[at]);
    return tf.util.arraysEqual(got.shape, answers[index].shape) && [...got.dataSync()].every(fits);
  };
  if (all.length !== answers.length || !all.every(isClose)) throw new Error(`${what} differ`);
}

/**
 * @param {string} source
 * @param {string} exported
 */
async function check(source, exported) {
  /** @type {Case} */
  const { tolerance, fit } = JSON.parse(readFileSync(join(source, "case.json"), "utf8"));
  const [model, x] = [await open(exported), arrays(source, "x")];
  compare(model.predict(x), arrays(source, "y"), tolerance, "the predictions");
  if (!fit) return "predicts the same";

  const options = { epochs: fit.epochs, batchSize: fit.batch_size, shuffle: false, verbose: 0 };
  await model.fit(x, arrays(source, "t"), options);
  compare(model.predict(x), arrays(source, "after"), tolerance, "the predictions after training");
  return "predicts and trains the same";
}

tf.enableProdMode();
await tf.setBackend("cpu");
const folders = process.argv.slice(2);
while (folders.length > 0) {
  const [source, exported] = folders.splice(0, 2);
  const outcome = await check(source, exported).catch((error) => {
    process.exitCode = 1;
    return `FAILED: ${error.message}`;
  });
  console.log(`${basename(source)}: ${outcome}`);
}

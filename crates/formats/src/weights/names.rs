//! Finds weights by their names, which every release of Keras and TF.js has spelled a little differently.

use quadrel_core_tensor::{Error, Result};

use super::KerasWeight;

/// Whether the segments of a name of ours fit those of one in a file.
type Test = fn(&[&str], &[&str]) -> bool;

/// For each of `weights`, the position of its value among `names`. Cell segments, `:0`, enclosing scopes and added
/// numbers are allowed where they leave no doubt. If one is missing or left over, the error lists both sets of names.
pub fn match_names(weights: &[KerasWeight], names: &[&str]) -> Result<Vec<usize>> {
    let ours: Vec<_> = weights.iter().map(|weight| segments(&weight.name)).collect();
    let theirs: Vec<_> = names.iter().map(|name| segments(name)).collect();
    let (mut found, mut free) = (vec![None; ours.len()], (0..theirs.len()).collect::<Vec<_>>());
    let tests: [Test; 3] = [|ours, theirs| ours == theirs, |ours, theirs| theirs.ends_with(ours), resembles];
    for fits in tests {
        for first in 0..ours.len() {
            if found[first].is_some() {
                continue;
            }
            // Weights of one name, as in a stack of cells, are paired off in order.
            let (alike, others): (Vec<_>, Vec<_>) =
                (0..ours.len()).filter(|&it| found[it].is_none()).partition(|&it| ours[it] == ours[first]);
            let candidates: Vec<_> =
                free.iter().copied().filter(|&it| fits(&ours[first], &theirs[it])).collect();
            let is_contested =
                candidates.iter().any(|&it| others.iter().any(|&other| fits(&ours[other], &theirs[it])));
            if candidates.len() == alike.len() && !is_contested {
                free.retain(|it| !candidates.contains(it));
                alike
                    .into_iter()
                    .zip(candidates)
                    .for_each(|(weight, position)| found[weight] = Some(position));
            }
        }
    }
    let missing =
        weights.iter().zip(&found).filter(|(_, found)| found.is_none()).map(|(weight, _)| &*weight.name);
    expect_same(missing.collect(), free.iter().map(|&position| names[position]).collect())?;
    Ok(found.into_iter().flatten().collect())
}

/// Fails unless the file has everything that the model needs, and no more.
pub fn expect_same(missing: Vec<&str>, unexpected: Vec<&str>) -> Result<()> {
    const SHOWN: usize = 12;

    if missing.is_empty() && unexpected.is_empty() {
        return Ok(());
    }
    let [missing, unexpected] = [missing, unexpected].map(|names| match names.len().checked_sub(SHOWN) {
        Some(more @ 1..) => format!("{:?} and {more} more", &names[..SHOWN]),
        _ => format!("{names:?}"),
    });
    Err(Error::other(format_args!(
        "the weights do not fit the model: missing {missing}, unexpected {unexpected}"
    )))
}

fn segments(name: &str) -> Vec<&str> {
    let is_cell = |segment: &str| {
        let bare = unnumbered(segment).unwrap_or(segment);
        bare.ends_with("_cell") || matches!(bare, "cell" | "RNNCell" | "stacked_rnn_cells")
    };
    let all = name.strip_suffix(":0").unwrap_or(name).split('/').enumerate();
    let kept = all.filter(|&(index, segment)| index == 0 || !is_cell(segment));
    kept.map(|(_, segment)| if segment == "depthwise_kernel" { "kernel" } else { segment }).collect()
}

/// `dense` for `dense_3`.
fn unnumbered(segment: &str) -> Option<&str> {
    segment.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok()).map(|(bare, _)| bare)
}

/// Whether `theirs` is `ours` with further scopes, and with numbers added to some.
fn resembles(ours: &[&str], theirs: &[&str]) -> bool {
    let same = |ours: &str, theirs: &str| ours == theirs || unnumbered(theirs) == Some(ours);
    let (Some((own, scopes)), Some((last, rest))) = (ours.split_last(), theirs.split_last()) else {
        return false;
    };
    let mut rest = rest.iter();
    same(own, last) && scopes.iter().all(|scope| rest.any(|theirs| same(scope, theirs)))
}

//! Random lives of models, against a simple account of who owns what.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use quadrel::prelude::{Layer, MeanSquaredError, Model, Result, SGD, Tanh};

use crate::support::seeded;
use crate::{DENSE_BYTES, Scene, dense};

/// A dense layer, with the number of the memory that holds its weights, or a model of other nodes.
#[derive(Clone)]
enum Node {
    Dense { memory: usize },
    Model(Vec<usize>),
}

/// A live handle: the real thing, its node, and what it last predicted.
struct Handle {
    model: Model,
    node: usize,
    output: Vec<u64>,
}

struct World<'a> {
    scene: &'a Scene,
    nodes: Vec<Node>,
    handles: Vec<Handle>,
    memories: usize,
}

impl World<'_> {
    fn reachable(&self, roots: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        let (mut found, mut unvisited) = (BTreeSet::new(), Vec::from_iter(roots));
        while let Some(node) = unvisited.pop() {
            if let (true, Node::Model(children)) = (found.insert(node), &self.nodes[node]) {
                unvisited.extend(children);
            }
        }
        found
    }

    fn alive(&self) -> BTreeSet<usize> {
        self.reachable(self.handles.iter().map(|handle| handle.node))
    }

    /// The memory of each dense layer among `nodes`.
    fn memories(&self, nodes: &BTreeSet<usize>) -> Vec<usize> {
        let memory =
            |&node: &usize| if let Node::Dense { memory } = self.nodes[node] { Some(memory) } else { None };
        nodes.iter().filter_map(memory).collect()
    }

    /// The weights that are alive, and the bytes of those and of the optimizers' two scalars each.
    fn expected(&self) -> (usize, usize) {
        let memories = self.memories(&self.alive());
        let optimizers = self.handles.iter().filter(|handle| handle.model.optimizer().is_some()).count();
        (2 * memories.len(), DENSE_BYTES * BTreeSet::from_iter(memories).len() + 8 * optimizers)
    }

    fn owners(&self, node: usize) -> usize {
        let holds = |parent: &usize| matches!(&self.nodes[*parent], Node::Model(children) if children.contains(&node));
        self.alive().into_iter().filter(holds).count()
            + self.handles.iter().filter(|handle| handle.node == node).count()
    }

    fn add(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn fresh_memory(&mut self) -> Node {
        self.memories += 1;
        Node::Dense { memory: self.memories }
    }

    fn copy(&mut self, node: usize, copies: &mut BTreeMap<usize, usize>) -> usize {
        if let Some(&copy) = copies.get(&node) {
            return copy;
        }
        let copy = match self.nodes[node].clone() {
            Node::Model(children) => {
                Node::Model(children.into_iter().map(|child| self.copy(child, copies)).collect())
            }
            dense => dense,
        };
        *copies.entry(node).or_insert(self.add(copy))
    }

    fn hold(&mut self, layer: impl Into<Layer>, node: usize) {
        let model = Model::new(layer, &self.scene.device);
        self.handles.push(Handle { output: self.scene.output(&model), model, node });
    }

    fn act(&mut self, action: u8, picks: [u8; 2]) -> Result<()> {
        let (scene, count) = (self.scene, self.handles.len());
        let [first, second] = picks.map(|pick| usize::from(pick) % count.max(1));
        if action == 0 || count == 0 {
            let layer = self.fresh_memory();
            let node = self.add(layer);
            self.hold(dense().activation(Tanh), node);
            return Ok(());
        }
        let [(a, node), (b, other)] =
            [first, second].map(|index| (self.handles[index].model.share(), self.handles[index].node));
        match action {
            1 => self.hold(a, node),
            2 | 3 => {
                let parent = self.add(Node::Model(vec![node, other]));
                let sequential = || scene.sequential().add(&a).add(&b).into();
                let model = if action == 2 {
                    sequential()
                } else {
                    scene.functional(|x| x.apply(&a).apply(&b).apply(&a))
                };
                self.hold(model, parent);
            }
            4 => {
                let copy = self.copy(node, &mut BTreeMap::new());
                self.hold(a.copy(), copy);
            }
            5 => self.train(first)?,
            6 => drop(self.handles.remove(first)),
            _ => {
                drop((a, b));
                self.dispose(first)?;
            }
        }
        Ok(())
    }

    fn train(&mut self, index: usize) -> Result<()> {
        self.handles[index].model.compile(SGD::new(0.1), MeanSquaredError::new())?;
        self.scene.train(&mut self.handles[index].model);
        let written = self.reachable([self.handles[index].node]);
        for &node in &written {
            if let Node::Dense { .. } = self.nodes[node] {
                self.nodes[node] = self.fresh_memory();
            }
        }
        for index in 0..self.handles.len() {
            if !self.reachable([self.handles[index].node]).is_disjoint(&written) {
                self.handles[index].output = self.scene.output(&self.handles[index].model);
            }
        }
        Ok(())
    }

    fn dispose(&mut self, index: usize) -> Result<()> {
        let (before, report) = (self.expected(), self.handles[index].model.memory_report());
        let Handle { mut model, node, .. } = self.handles.remove(index);
        let (disposal, after) = (model.dispose()?, self.expected());
        assert_eq!(disposal.ref_count_after_dispose, self.owners(node));
        assert_eq!(
            (disposal.num_disposed_variables, disposal.bytes_freed),
            (before.0 - after.0, before.1 - after.1)
        );
        assert_eq!(report.total().unique, disposal.bytes_freed + disposal.cached_bytes_freed);
        Ok(())
    }

    fn verify(&self) {
        assert_eq!(self.scene.bytes(), self.expected().1);
        for Handle { model, node, output } in &self.handles {
            assert_eq!(model.ref_count(), self.owners(*node));
            assert_eq!(model.weights().len(), 2 * self.memories(&self.reachable([*node])).len());
            assert_eq!(self.scene.output(model), *output);
        }
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn counts_match_survivors_predict_as_before_and_nothing_leaks(life in prop::collection::vec((0..9u8, any::<[u8; 2]>()), 1..40)) {
        let scene = Scene::new();
        let mut world = World { scene: &scene, nodes: Vec::new(), handles: Vec::new(), memories: 0 };
        for (action, picks) in life {
            world.act(action, picks).unwrap();
            world.verify();
        }
    }
}

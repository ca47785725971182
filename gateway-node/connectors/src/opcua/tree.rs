//! Walking a server's tree of nodes.

use std::collections::HashSet;

use itertools::Itertools;
use opcua_types::{
    BrowseDescription, BrowseDirection, BrowseNextRequest, BrowseRequest, BrowseResultMask,
    NodeClass, NodeId, ObjectId, ReferenceDescription, ReferenceTypeId, StatusCode,
};

use super::session::{Session, failed};
use crate::runtime::Trouble;

/// A server has few continuation points, and one reply has all the children of these.
const PARENTS_MAX: usize = 50;
const CHILDREN_MAX: usize = 200_000;
/// What a server says of itself.
const STANDARD_OBJECTS: [ObjectId; 3] = [ObjectId::Server, ObjectId::Aliases, ObjectId::Locations];

pub struct Branch {
    pub id: NodeId,
    /// The browse names that lead to it.
    pub path: Vec<String>,
    pub is_variable: bool,
}

impl Branch {
    pub fn objects() -> Self {
        Self {
            id: ObjectId::ObjectsFolder.into(),
            path: Vec::new(),
            is_variable: false,
        }
    }

    fn child(&self, reference: ReferenceDescription) -> Self {
        let name = reference.browse_name.name.as_ref().to_owned();
        Self {
            id: reference.node_id.node_id,
            path: self.path.iter().cloned().chain([name]).collect(),
            is_variable: reference.node_class == NodeClass::Variable,
        }
    }
}

impl Session {
    /// Follows browse names from the Objects folder. A name may have a `/` in it.
    pub async fn follow(&mut self, path: &str) -> Result<Result<Branch, String>, Trouble> {
        let (mut branch, mut rest) = (Branch::objects(), path.trim_matches('/'));
        while !rest.is_empty() {
            let children = self.children(&[&branch], usize::MAX).await?.concat();
            let after = |name: &str| match rest.strip_prefix(name)? {
                "" => Some(""),
                after => after.strip_prefix('/'),
            };
            let steps =
                (children.iter()).filter_map(|it| Some((it, after(it.browse_name.name.as_ref())?)));
            match (steps.min_by_key(|(_, after)| after.len()), after("Objects")) {
                (Some((child, after)), _) => (branch, rest) = (branch.child(child.clone()), after),
                (None, Some(after)) if branch.path.is_empty() => rest = after,
                _ => {
                    let names = children.iter().map(|it| it.browse_name.name.as_ref());
                    let names = names.take(20).join(", ");
                    return Ok(Err(format!("there is no {rest:?} among: {names}")));
                }
            }
        }
        Ok(Ok(branch))
    }

    /// `root` and the objects and variables under it, the nearest first, and a few more than `max` at most.
    /// Properties and the standard objects are left out.
    pub async fn walk(&mut self, root: Branch, max: usize) -> Result<Vec<Branch>, Trouble> {
        let mut seen = HashSet::from(STANDARD_OBJECTS.map(NodeId::from));
        seen.insert(root.id.clone());
        let (mut all, mut done) = (vec![root], 0);
        while done < all.len() && all.len() <= max {
            let parents = all[done..]
                .iter()
                .take(PARENTS_MAX.min(self.batch))
                .collect_vec();
            let families = self.children(&parents, max).await?;
            let children = parents.iter().zip(families).flat_map(|(parent, children)| {
                (children.into_iter())
                    .filter(|it| it.reference_type_id != ReferenceTypeId::HasProperty)
                    .map(|it| parent.child(it))
            });
            let children = children
                .filter(|it| seen.insert(it.id.clone()))
                .collect_vec();
            done += parents.len();
            all.extend(children);
        }
        Ok(all)
    }

    /// Of each parent. It stops asking for more once one has `max`.
    async fn children(
        &mut self,
        parents: &[&Branch],
        max: usize,
    ) -> Result<Vec<Vec<ReferenceDescription>>, Trouble> {
        let request = |parents: &[&Branch]| BrowseRequest {
            nodes_to_browse: Some(parents.iter().map(|it| description(&it.id)).collect()),
            ..Default::default()
        };
        let mut results = self
            .call(request(parents))
            .await?
            .results
            .unwrap_or_default();
        results.resize(parents.len(), Default::default());
        let mut families = Vec::new();
        for (&parent, mut result) in parents.iter().zip(results) {
            if result.status_code == StatusCode::BadNoContinuationPoints {
                let alone = self.call(request(&[parent])).await?.results;
                result = alone.into_iter().flatten().next().unwrap_or(result);
            }
            let mut family = Vec::new();
            for page in 0.. {
                if page == CHILDREN_MAX || family.len() > CHILDREN_MAX {
                    let why = "the server lists a folder without end; give the nodes' ids";
                    return Err(Trouble::Fault(why.into()));
                }
                let status = result.status_code;
                let is_closed = [
                    StatusCode::BadNodeIdUnknown,
                    StatusCode::BadUserAccessDenied,
                ];
                if status.is_bad() && !is_closed.contains(&status) {
                    return Err(failed::<BrowseRequest>(status));
                }
                let local = result.references.into_iter().flatten();
                family.extend(local.filter(|it| it.node_id.server_index == 0));
                if result.continuation_point.is_null_or_empty() || family.len() > max {
                    break;
                }
                let next = BrowseNextRequest {
                    continuation_points: Some(vec![result.continuation_point]),
                    ..Default::default()
                };
                let next = self.call(next).await?.results;
                result = next.into_iter().flatten().next().unwrap_or_default();
            }
            families.push(family);
        }
        Ok(families)
    }
}

fn description(parent: &NodeId) -> BrowseDescription {
    BrowseDescription {
        node_id: parent.clone(),
        browse_direction: BrowseDirection::Forward,
        reference_type_id: ReferenceTypeId::HierarchicalReferences.into(),
        include_subtypes: true,
        node_class_mask: NodeClass::Object as u32 | NodeClass::Variable as u32,
        result_mask: BrowseResultMask::All as u32,
    }
}

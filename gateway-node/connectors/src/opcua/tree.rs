//! Walking a server's tree of nodes.

use std::collections::HashSet;

use itertools::Itertools;
use opcua_types::{
    BrowseDescription, BrowseDirection, BrowseNextRequest, BrowseRequest, BrowseResult,
    BrowseResultMask, NodeClass, NodeId, ObjectId, ReferenceDescription, ReferenceTypeId,
    StatusCode,
};

use super::session::{Session, failed};
use super::value;
use crate::runtime::Trouble;

/// A server has few continuation points, and one reply has all the children of these.
const PARENTS_MAX: usize = 50;
const CHILDREN_MAX: usize = 200_000;
/// What a server says of itself.
const STANDARD_OBJECTS: [ObjectId; 3] = [ObjectId::Server, ObjectId::Aliases, ObjectId::Locations];
/// A whole request can fail so because of one of its nodes.
const CAUSED_BY_A_NODE: [StatusCode; 4] = [
    StatusCode::BadDecodingError,
    StatusCode::BadEncodingLimitsExceeded,
    StatusCode::BadResponseTooLarge,
    StatusCode::BadUserAccessDenied,
];

/// A node's children, or why they cannot be listed.
type Family = Result<Vec<ReferenceDescription>, String>;

pub struct Branch {
    pub id: NodeId,
    /// The browse names that lead to it.
    pub path: Vec<String>,
    pub is_variable: bool,
    /// Why what is under it cannot be listed.
    pub trouble: Option<String>,
}

impl Branch {
    pub fn objects() -> Self {
        Self {
            id: ObjectId::ObjectsFolder.into(),
            path: Vec::new(),
            is_variable: false,
            trouble: None,
        }
    }

    fn child(&self, reference: ReferenceDescription) -> Self {
        let name = reference.browse_name.name.as_ref().to_owned();
        Self {
            id: reference.node_id.node_id,
            path: self.path.iter().cloned().chain([name]).collect(),
            is_variable: reference.node_class == NodeClass::Variable,
            trouble: None,
        }
    }

    /// Its path and its trouble, if it has any.
    pub fn complaint(&self) -> Option<String> {
        let (why, path) = (self.trouble.as_ref()?, self.path.join("/"));
        let name = if path.is_empty() { "Objects" } else { &path };
        Some(format!("what is under {name} ({why})"))
    }
}

impl Session {
    /// Follows browse names from the Objects folder. A name may have a `/` in it.
    pub async fn follow(&mut self, path: &str) -> Result<Result<Branch, String>, Trouble> {
        let (mut branch, mut rest) = (Branch::objects(), path.trim_matches('/'));
        while !rest.is_empty() {
            let children = match self.children(&[&branch], usize::MAX).await?.remove(0) {
                Ok(children) => children,
                Err(why) => {
                    return Ok(Err(format!(
                        "the folder above {rest:?} cannot be listed: {why}"
                    )));
                }
            };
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
            for family in families {
                match family {
                    Ok(children) => {
                        let children = (children.into_iter())
                            .filter(|it| it.reference_type_id != ReferenceTypeId::HasProperty)
                            .map(|it| all[done].child(it))
                            .filter(|it| seen.insert(it.id.clone()))
                            .collect_vec();
                        all.extend(children);
                    }
                    Err(why) => all[done].trouble = Some(why),
                }
                done += 1;
            }
        }
        Ok(all)
    }

    /// Of each parent. It stops asking for more once one has `max`.
    async fn children(&mut self, parents: &[&Branch], max: usize) -> Result<Vec<Family>, Trouble> {
        let mut families = Vec::new();
        for (&parent, mut result) in parents.iter().zip(self.first_pages(parents).await?) {
            let status = result.status_code;
            let may_be_anothers =
                status == StatusCode::BadNoContinuationPoints || CAUSED_BY_A_NODE.contains(&status);
            if may_be_anothers && parents.len() > 1 {
                result = self.first_pages(&[parent]).await?.remove(0);
            }
            families.push(self.family(result, max).await?);
        }
        Ok(families)
    }

    /// One for each parent.
    async fn first_pages(&mut self, parents: &[&Branch]) -> Result<Vec<BrowseResult>, Trouble> {
        let request = BrowseRequest {
            nodes_to_browse: Some(parents.iter().map(|it| description(&it.id)).collect()),
            ..Default::default()
        };
        let reply = self.try_call(request).await?;
        pages(reply.map(|it| it.results), parents.len())
    }

    async fn family(&mut self, mut page: BrowseResult, max: usize) -> Result<Family, Trouble> {
        let mut family = Vec::new();
        for _ in 0..CHILDREN_MAX {
            // A node that does not exist hides nothing.
            if page.status_code.is_bad() && page.status_code != StatusCode::BadNodeIdUnknown {
                return Ok(Err(value::status(page.status_code)));
            }
            let local = page.references.into_iter().flatten();
            family.extend(local.filter(|it| it.node_id.server_index == 0));
            if page.continuation_point.is_null_or_empty() || family.len() > max {
                return Ok(Ok(family));
            } else if family.len() > CHILDREN_MAX {
                break;
            }
            let next = BrowseNextRequest {
                continuation_points: Some(vec![page.continuation_point]),
                ..Default::default()
            };
            let reply = self.try_call(next).await?;
            page = pages(reply.map(|it| it.results), 1)?.remove(0);
        }
        Ok(Err(
            "the server lists it without end; give the nodes' ids".into()
        ))
    }
}

/// Exactly `count` results. One that the reply lacks has a bad status.
fn pages(
    reply: Result<Option<Vec<BrowseResult>>, StatusCode>,
    count: usize,
) -> Result<Vec<BrowseResult>, Trouble> {
    let (mut pages, status_code) = match reply {
        Ok(pages) => (pages.unwrap_or_default(), StatusCode::BadUnknownResponse),
        Err(status) if CAUSED_BY_A_NODE.contains(&status) => (Vec::new(), status),
        Err(status) => return Err(failed::<BrowseRequest>(status)),
    };
    let absent = BrowseResult {
        status_code,
        ..Default::default()
    };
    pages.resize(count, absent);
    Ok(pages)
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

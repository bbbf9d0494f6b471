// Finding the photos in what was dropped, pasted or chosen. Each finder resolves to
// {photos: [{name, file}], others, unreadable}, the last two being counts of what is left out.

export const MAX_PHOTOS = 1000;
const PHOTO_ENDING = /\.(jpe?g|jpe|jfif|png|webp|hei[cf]|avif|tiff?|bmp|gif|p[gp]m)$/i;
const natural = new Intl.Collator("en", {numeric: true}).compare;
const isHidden = name => name.startsWith(".") || name === "__MACOSX";

async function* children(folder) {
  const reader = folder.createReader();
  // A browser lists a folder a hundred entries at a time.
  for (let some; (some = await new Promise(reader.readEntries.bind(reader))).length;) yield* some;
}

async function walk(entry, found) {
  try {
    if (entry.isDirectory) {
      for await (const child of children(entry)) {
        if (found.photos.length > MAX_PHOTOS) return;
        if (!isHidden(child.name)) await walk(child, found);
      }
    } else if (PHOTO_ENDING.test(entry.name)) {
      const file = await new Promise(entry.file.bind(entry));
      found.photos.push({name: entry.fullPath.slice(1), file});
    } else {
      found.others++;
    }
  } catch {
    found.unreadable++;
  }
}

function inOrder(found) {
  found.photos.sort((one, other) => natural(one.name, other.name));
  return found;
}

/** A file that was picked by itself is sent whatever its ending, and the server judges it. */
export function inFiles(files) {
  return {photos: [...files].map(file => ({name: file.name, file})), others: 0, unreadable: 0};
}

export function inFolder(files) {
  const shown = [...files]
    .map(file => ({name: file.webkitRelativePath, file}))
    .filter(({name}) => !name.split("/").slice(1).some(isHidden));
  const photos = shown.filter(({name}) => PHOTO_ENDING.test(name));
  return inOrder({photos, others: shown.length - photos.length, unreadable: 0});
}

export async function inTransfer(transfer) {
  // The items are gone once the event's handler first waits.
  const items = [...transfer.items]
    .filter(item => item.kind === "file")
    .map(item => ({entry: item.webkitGetAsEntry(), file: item.getAsFile()}));
  const folders = items.filter(({entry}) => entry?.isDirectory);
  const found = inFiles(items.filter(({entry, file}) => file && !entry?.isDirectory).map(i => i.file));
  for (const {entry} of folders) await walk(entry, found);
  return folders.length ? inOrder(found) : found;
}

#pragma once

// Changes to whole folders that nobody sees half done.

#include <filesystem>

namespace hone {

// Removes a file or folder as far as it can: for leftovers, whose survival harms nothing.
void discard(const std::filesystem::path& path);

// Takes a folder's name away in one step by renaming it to `trash`, and discards that. A missing folder is no error.
void remove_by_way_of(const std::filesystem::path& folder, const std::filesystem::path& trash);

// Waits until the files in a folder and below it are on disk.
void sync_folder(const std::filesystem::path& folder);

// Renames `made` to `target`, in place of any folder there: in one step where the file system can.
void replace_folder(const std::filesystem::path& made, const std::filesystem::path& target);

}  // namespace hone

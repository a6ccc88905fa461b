// Drives ImageJ by lines on standard input, and prints ImageJ's own state each time that it has painted an image.

import ij.*;
import ij.gui.*;
import ij.plugin.FolderOpener;
import java.awt.*;
import java.awt.geom.AffineTransform;
import java.io.File;
import java.time.Instant;
import java.util.Scanner;

public class Remote {
    static ImagePlus image;
    static ImageCanvas canvas;
    static String name;
    static AffineTransform toFile;  // ImageJ flips and turns the pixels themselves

    static void painted() {
        Toolkit.getDefaultToolkit().sync();
        Instant now = Instant.now();
        Rectangle source = canvas.getSrcRect();
        Point corner = canvas.getLocationOnScreen();
        int width = (int) (source.width * canvas.getMagnification() + 0.5);
        int height = (int) (source.height * canvas.getMagnification() + 0.5);
        AffineTransform t = new AffineTransform(toFile);
        t.translate(source.x, source.y);
        t.scale((double) source.width / width, (double) source.height / height);
        t.translate(-corner.x, -corner.y);
        System.out.println("state " + (now.getEpochSecond() + now.getNano() / 1e9) + " " + name + " "
            + (image.getCurrentSlice() - 1) + " " + t.getScaleX() + " " + t.getShearX() + " " + t.getTranslateX() + " "
            + t.getShearY() + " " + t.getScaleY() + " " + t.getTranslateY() + " " + corner.x + " " + corner.y + " "
            + Math.min(width, canvas.getWidth()) + " " + Math.min(height, canvas.getHeight()));
    }

    static void show(ImagePlus next) {
        if (image != null) {
            image.changes = false;
            image.getWindow().setVisible(false);
            System.out.println("gone " + System.currentTimeMillis() / 1e3);
            image.getWindow().dispose();
        }
        image = next;
        canvas = new ImageCanvas(image) {
            public void paint(Graphics graphics) {
                super.paint(graphics);
                if (this == canvas && isShowing()) painted();
            }
        };
        ImageWindow.setNextLocation(420, 100);
        Dimension screen = Toolkit.getDefaultToolkit().getScreenSize();
        double zoom = Math.min(0.7 * screen.width / image.getWidth(), 0.8 * screen.height / image.getHeight());
        ImageWindow window = image.getStackSize() > 1 ? new StackWindow(image, canvas) : new ImageWindow(image, canvas);
        canvas.setSourceRect(new Rectangle(image.getWidth(), image.getHeight()));
        canvas.setMagnification(zoom);
        canvas.setSize((int) (zoom * image.getWidth() + 0.5), (int) (zoom * image.getHeight() + 0.5));
        window.pack();
    }

    static void move(double left, double top, double width, double height) {
        int w = (int) Math.min(width, image.getWidth()), h = (int) Math.min(height, image.getHeight());
        int x = (int) Math.max(0, Math.min(left, image.getWidth() - w));
        canvas.setSourceRect(new Rectangle(x, (int) Math.max(0, Math.min(top, image.getHeight() - h)), w, h));
        canvas.setMagnification((double) canvas.getWidth() / w);
    }

    static void obey(String[] words, ImagePlus opened) {
        Rectangle source = canvas == null ? null : canvas.getSrcRect();
        java.util.function.IntToDoubleFunction number = i -> Double.parseDouble(words[i]);
        switch (words[0]) {
            case "open" -> {
                name = words[1];
                toFile = new AffineTransform();
                show(opened);
                return;
            }
            case "slice" -> image.setSlice((int) number.applyAsDouble(1) + 1);
            case "zoom" -> {
                double width = source.width / number.applyAsDouble(1), height = source.height / number.applyAsDouble(1);
                move(source.getCenterX() - width / 2, source.getCenterY() - height / 2, width, height);
            }
            case "pan" -> move(source.x - Math.round(number.applyAsDouble(1) / canvas.getMagnification()),
                source.y - Math.round(number.applyAsDouble(2) / canvas.getMagnification()), source.width, source.height);
            case "flip" -> {
                for (int i = 1; i <= image.getStackSize(); i++) image.getStack().getProcessor(i).flipHorizontal();
                toFile.concatenate(new AffineTransform(-1, 0, 0, 1, image.getWidth(), 0));
            }
            case "turn" -> {
                ImageStack turned = new ij.process.StackProcessor(image.getStack().duplicate()).rotateRight();
                toFile.concatenate(new AffineTransform(0, -1, 1, 0, 0, image.getHeight()));
                ImagePlus next = new ImagePlus(name, turned);
                next.setCalibration(image.getCalibration());
                next.setSlice(image.getCurrentSlice());
                next.setDisplayRange(image.getDisplayRangeMin(), image.getDisplayRangeMax());
                show(next);
                return;
            }
            case "invert" -> image.getProcessor().invertLut();
            case "window" -> {
                double center = number.applyAsDouble(1), half = number.applyAsDouble(2) / 2;
                ij.measure.Calibration values = image.getCalibration();
                image.setDisplayRange(values.getRawValue(center - half), values.getRawValue(center + half));
            }
        }
        image.updateImage();
        canvas.setImageUpdated();
        canvas.paint(canvas.getGraphics());
    }

    public static void main(String[] arguments) throws Exception {
        new ImageJ(ImageJ.EMBEDDED).setLocation(420, 0);
        for (Scanner lines = new Scanner(System.in); lines.hasNextLine(); System.out.println("done")) {
            String[] words = lines.nextLine().split(" ");
            File file = new File(arguments[0], words[words.length - 1]);
            ImagePlus opened = !words[0].equals("open") ? null
                : file.isDirectory() ? FolderOpener.open(file.getPath()) : IJ.openImage(file + ".dcm");
            EventQueue.invokeAndWait(() -> obey(words, opened));
        }
        System.exit(0);
    }
}
